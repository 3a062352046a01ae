// What the playground keeps in the browser. Each entry carries its format's version.

const VERSION = 1;

class Storage {
  #area;
  #unsaved = new Map(); // where storage is off or full

  // `area` is a name, since even looking at one fails where storage is off.
  constructor(area) {
    this.#area = area;
  }

  load(name) {
    if (this.#unsaved.has(name)) return this.#unsaved.get(name);
    try {
      const entry = JSON.parse(window[this.#area].getItem(`sandbin.${name}`));
      return entry.version === VERSION ? entry.value : undefined;
    } catch {
      return undefined;
    }
  }

  // Returns whether it will survive a reload.
  save(name, value) {
    try {
      window[this.#area].setItem(`sandbin.${name}`, JSON.stringify({ version: VERSION, value }));
      this.#unsaved.delete(name);
      return true;
    } catch {
      this.#unsaved.set(name, value);
      return false;
    }
  }
}

export const allTabs = new Storage('localStorage');
export const thisTab = new Storage('sessionStorage');
