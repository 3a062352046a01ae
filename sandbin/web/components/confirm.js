// Asks before something that cannot be undone.

import { make } from '../lib/dom.js';

const DISABLED_MS = 500; // longer than a double tap

// Shows `question` with Cancel and a button named `action`, and resolves to whether that was pressed.
// A double click cannot answer it, nor can a key that is held. Going to another place cancels it.
export function askFirst(question, action) {
  const answer = (value) => ({ detail }) => void (detail < 2 && dialog.close(value));
  const agree = make('button', { className: 'primary', disabled: true, onclick: answer('yes') }, action);
  const dialog = make('dialog', { className: 'card question', ariaLabel: question },
    make('p', {}, question),
    make('div', { className: 'actions' }, make('button', { autofocus: true, onclick: answer('no') }, 'Cancel'), agree));
  const cancel = () => dialog.close('no');
  addEventListener('hashchange', cancel);
  document.body.append(dialog);
  dialog.showModal();
  setTimeout(() => (agree.disabled = false), DISABLED_MS);
  return new Promise((resolve) => {
    dialog.onclose = () => {
      removeEventListener('hashchange', cancel);
      dialog.remove();
      resolve(dialog.returnValue === 'yes');
    };
  });
}
