// The images and the data that come with a result.

import { element } from "./dom.js";
import { exactly, plainly } from "./format.js";

const MOST_FACTS = 12;

/** Only an image that came inline is shown: fetching any other would tell its host of the reader. */
export function gallery(urls = []) {
  const picture = (src, place) => {
    const label = `Image ${place + 1} of ${urls.length}`;
    if (!src.startsWith("data:image/")) return element("span.badge", label);
    const onclick = () => (button.ariaPressed = String(button.ariaPressed !== "true"));
    const button = element(
      "button",
      { onclick, ariaPressed: "false", title: "Enlarge" },
      element("img", { src, alt: label }),
    );
    return button;
  };
  return urls.length > 0 && element("div.gallery", urls.map(picture));
}

/** A few plain facts are laid out by name, and anything else is shown as JSON. */
export function dataView(data) {
  if (data === undefined) return null;
  const facts = data && Object.getPrototypeOf(data) === Object.prototype ? Object.entries(data) : [];
  const isPlain = ([, value]) => (value === null || typeof value !== "object") && String(value).length <= 80;
  if (!facts.length || facts.length > MOST_FACTS || !facts.every(isPlain)) {
    return element("pre.data", { tabIndex: 0 }, exactly(data, 2));
  }
  return element(
    "dl.data",
    facts.map(([name, value]) => element("div", element("dt", name), element("dd", plainly(value)))),
  );
}
