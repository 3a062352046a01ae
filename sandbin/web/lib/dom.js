// Makes elements. Strings only ever become text nodes.

export const byId = (id) => document.getElementById(id);
export const fragment = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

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

// A click handler that needs a second click, since what it does cannot be undone.
export function confirmed(handle) {
  return (event) => {
    const button = event.currentTarget;
    if (button.onblur) {
      button.onblur();
      return handle(event);
    }
    const textContent = button.textContent;
    button.onblur = () => Object.assign(button, { textContent, onblur: null });
    button.textContent = `${textContent}: sure?`;
    button.focus();
  };
}
