// Makes elements. Strings only ever become text nodes.

export const byId = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function showFigures(list, figures) {
  const pair = ([name, value]) => make('div', {}, make('dt', {}, name), make('dd', {}, value));
  list.replaceChildren(...Object.entries(figures).map(pair));
}

// With no text, it hides the notice.
export function notify(text, action, onAction) {
  const notice = byId('notice');
  if (text && !action && notice.textContent === text) return; // or it is read out again
  notice.hidden = !text;
  notice.replaceChildren(make('span', {}, text ?? ''));
  if (action) notice.append(make('button', { onclick: onAction }, action));
}

// Calls `step` again and again, `ms` after each call ends, while the page is in sight.
export function repeat(step, ms) {
  setTimeout(() => requestAnimationFrame(() => step().finally(() => repeat(step, ms))), ms);
}
