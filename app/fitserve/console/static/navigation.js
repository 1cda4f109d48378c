// Moving between pages. A page's address is the part of the URL after `#`.

export const go = (path) => void (location.hash = `#/${path}`);

/** Draw this page again, after a change. */
export const redraw = () => void dispatchEvent(new Event("redraw"));

export const theme = () => document.documentElement.dataset.theme;
