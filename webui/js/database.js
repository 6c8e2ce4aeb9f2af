// IndexedDB, with promises.

export const result = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

/**
 * Gives `transact(mode, work)`, which runs `work` with the stores by name, all or nothing.
 * Entry N of `migrations` takes the database from version N to N + 1. Add to the list; never change an entry.
 */
export function database(name, migrations) {
  let opening;

  async function open() {
    const request = indexedDB.open(name, migrations.length);
    request.onupgradeneeded = (event) => migrations.slice(event.oldVersion).forEach((step) => step(request.result));
    try {
      const opened = await result(request);
      opened.onversionchange = () => {
        opened.close();
        opening = null;
      };
      return opened;
    } catch (error) {
      throw error.name === "VersionError" ? new Error("they were saved by a newer version of slotwise") : error;
    }
  }

  return async (mode, work) => {
    const opened = await (opening ??= open());
    const names = [...opened.objectStoreNames];
    const transaction = opened.transaction(names, mode);
    const committed = new Promise((resolve, reject) => {
      transaction.oncomplete = resolve;
      transaction.onabort = () => reject(transaction.error ?? new Error("the browser refused the change"));
    });
    const working = work(Object.fromEntries(names.map((store) => [store, transaction.objectStore(store)])));
    working.catch(() => transaction.error || transaction.abort());
    return (await Promise.all([working, committed]))[0];
  };
}
