// Bytes of a text file to a string, in the encodings that editors and spreadsheets write.

export function decodeText(bytes) {
  const marked = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.slice(0, 2).join()];
  if (marked) return new TextDecoder(marked).decode(bytes);
  if (bytes.includes(0) || String.fromCharCode(...bytes.slice(0, 5)) === "%PDF-") throw new Error("it is not a text file");
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    return new TextDecoder("windows-1252").decode(bytes);
  }
}
