// Runs in IndexedDB. Each has its own id, so that tabs do not overwrite each other's, and each row is saved as it ends.

import { database, result } from "../database.js";

const OWN = "slotwise.v1.run"; // in sessionStorage, which is for one tab and outlives a reload

const transact = database("slotwise-decide", [
  (created) => {
    created.createObjectStore("runs", { keyPath: "id" });
    created.createObjectStore("rows", { keyPath: ["run", "index"] });
  },
]);

const within = (run) => IDBKeyRange.bound([run], [run, []]);

/** Saves the row at `index`, or else the run's `fields`. A run that is not there is saved whole. */
export const save = ({ fields, results }, index) =>
  transact("readwrite", async ({ runs, rows }) => {
    const saveRow = (row, at) => rows.put({ ...row, run: fields.id, index: at });
    const known = await result(runs.count(fields.id));
    if (!known || index === undefined) runs.put(fields);
    if (!known) results.forEach(saveRow);
    else if (index !== undefined) saveRow(results[index], index);
    sessionStorage.setItem(OWN, fields.id);
  });

/** The fields of this tab's run, or else of the newest, if there is one. */
export const latest = () =>
  transact("readonly", async ({ runs }) => {
    const own = await result(runs.get(Number(sessionStorage.getItem(OWN))));
    return own ?? (await result(runs.openCursor(null, "prev")))?.value;
  });

export const resultsOf = (id) =>
  transact("readonly", async ({ rows }) => {
    const results = [];
    for (const row of await result(rows.getAll(within(id)))) results[row.index] = row;
    return results;
  });

export const remove = (id) =>
  transact("readwrite", async ({ runs, rows }) => {
    runs.delete(id);
    rows.delete(within(id));
  });
