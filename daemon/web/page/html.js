// Markup is written with `html`. Whatever is put into it stays text, so no name can become an element.

import htm from "./vendor/htm/htm.js";
import { h } from "./vendor/preact/preact.js";

export { Component, render } from "./vendor/preact/preact.js";

export const html = htm.bind(h);
export const $ = (id) => document.getElementById(id);

// The daemon's messages have the names of fields between backticks.
export const withCode = (text) => text.split(/`([^`]+)`/).map((part, n) => (n % 2 ? html`<code>${part}</code>` : part));
