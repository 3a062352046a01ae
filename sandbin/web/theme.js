// Not a module, so that it runs before the first paint.
'use strict';
{
  const root = document.documentElement;
  const system = () => (matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light');
  try {
    root.dataset.theme = localStorage.getItem('sandbin.theme') ?? '';
  } catch { /* storage is turned off */ }

  addEventListener('DOMContentLoaded', () => {
    const button = document.createElement('button');
    button.className = 'quiet theme';
    button.title = 'Switch between light and dark';
    button.addEventListener('click', () => {
      const wanted = (root.dataset.theme || system()) === 'dark' ? 'light' : 'dark';
      root.dataset.theme = wanted === system() ? '' : wanted;
      try {
        localStorage.setItem('sandbin.theme', root.dataset.theme);
      } catch { /* it lasts until a reload */ }
    });
    document.querySelector('.top').append(button);
  });
}
