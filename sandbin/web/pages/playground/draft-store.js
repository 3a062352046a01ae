// A language's drafts, the newest first. An edit replaces only the text that it began from, so
// neither a borrowed program nor another tab overwrites a draft.
import { allTabs } from '../../lib/storage.js';

const MOST_DRAFTS = 20;

export function listDrafts(language) {
  const newest = allTabs.load(`draft.${language}`);
  return newest === undefined ? [] : [newest, ...(allTabs.load(`earlier.${language}`) ?? [])];
}

function write(language, [newest, ...earlier]) {
  const isKept = allTabs.save(`earlier.${language}`, earlier.filter(Boolean).slice(0, MOST_DRAFTS - 1));
  return isKept && allTabs.save(`draft.${language}`, newest); // or it would overwrite the only copy
}

// Returns whether it will survive a reload.
export function replaceDraft(language, before, text) {
  const drafts = listDrafts(language);
  const place = drafts.indexOf(before);
  return write(language, [text, ...drafts.filter((_, n) => n !== place)]);
}

// Puts back a draft that another tab has edited into something else.
export function restoreDraft(language, text) {
  const drafts = listDrafts(language);
  if (text && drafts.length < MOST_DRAFTS && !drafts.includes(text)) write(language, drafts.toSpliced(1, 0, text));
}
