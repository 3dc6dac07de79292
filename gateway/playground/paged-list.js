// One of the gateway's lists, as many pages of it as were asked for.

import { stringify } from "./client.js";
import { arrange, element, passFocus, patch, quietButton } from "./dom.js";

const PAGE = 30;

export class PagedList {
  items = [];
  hasMore = false;
  #pages = 1;
  #rows = new Map();
  #latest = 0;

  /** `load(query)` fetches a page, `key(item)` names an item, and `draw(item)` gives its row's children. */
  constructor(parent, { load, key, draw, empty, failed }) {
    Object.assign(this, { load, key, draw });
    this.list = element("ul.rows", { tabIndex: -1 });
    this.empty = element("p.none", { hidden: true, tabIndex: -1 }, empty);
    this.more = quietButton("Show more", () => {
      this.#pages++;
      this.refresh().catch(failed);
    });
    this.more.hidden = true;
    parent.append(this.list, this.empty, this.more);
  }

  async refresh() {
    const [attempt, items] = [++this.#latest, []];
    let page;
    do {
      page = await this.load({ limit: PAGE, after: page?.next });
      items.push(...page.data);
    } while (page.next && items.length < PAGE * this.#pages);
    if (attempt !== this.#latest) return;
    Object.assign(this, { items, hasMore: Boolean(page.next) });
    this.#show();
  }

  /** Marks the link to the page's own address. */
  markCurrent() {
    for (const link of this.list.querySelectorAll("a"))
      link.ariaCurrent = link.hash === location.hash ? "page" : null;
  }

  /** A row that is unchanged is left alone, with whatever was typed into it. */
  #show() {
    const rows = new Map(this.items.map((item) => [this.key(item), this.#row(item)]));
    this.empty.hidden = rows.size > 0;
    const heir = rows.size ? this.list : this.empty;
    for (const [key, { node }] of this.#rows) if (!rows.has(key)) passFocus(node, heir);
    if (!this.hasMore) passFocus(this.more, heir);
    this.more.hidden = !this.hasMore;
    this.#rows = rows;
    arrange(
      this.list,
      [...rows.values()].map(({ node }) => node),
    );
    this.markCurrent();
  }

  #row(item) {
    const { node = element("li"), drawn } = this.#rows.get(this.key(item)) ?? {};
    const text = stringify(item);
    if (text !== drawn) patch(node, this.draw(item));
    return { node, drawn: text };
  }
}
