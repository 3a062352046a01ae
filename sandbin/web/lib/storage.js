// What the playground keeps in the browser. Each entry carries its format's version.

const VERSION = 1;
const unsaved = new Map(); // where storage is off or full

export function load(name) {
  if (unsaved.has(name)) return unsaved.get(name);
  try {
    const entry = JSON.parse(localStorage.getItem(`sandbin.${name}`));
    return entry.version === VERSION ? entry.value : undefined;
  } catch {
    return undefined;
  }
}

// Returns whether it will survive a reload.
export function save(name, value) {
  try {
    localStorage.setItem(`sandbin.${name}`, JSON.stringify({ version: VERSION, value }));
    unsaved.delete(name);
    return true;
  } catch {
    unsaved.set(name, value);
    return false;
  }
}
