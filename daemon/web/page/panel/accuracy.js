// How well tomd has predicted the trips that it saw end.

import { count, percent } from "../format.js";
import { html } from "../html.js";

const SCORES = [
  ["top1", "Likeliest goal is right", "Higher is better.", percent],
  ["brier", "Brier score", "The squared error of the probabilities. 0 is perfect.", (score) => score.toFixed(3)],
  ["calibration_error", "Calibration error", "How far a stated chance is from how often it comes true.", percent],
  ["eta_error", "Error in arrival time", "The mean, for the true goal.", (seconds) => `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`],
];

export function Accuracy({ trips, tomd, planner }) {
  return html`<section class="data">
    <h2 id="graded">${trips ? `Accuracy on the latest ${trips === 1 ? "trip" : count(trips, "trip")}` : "No trip has been graded yet"}</h2>
    <p class="quiet">
      When a trip ends, tomd grades what it predicted along the way. Beside it is a planner, which assumes only that people take short routes.
    </p>
    ${trips > 0 && html`<table>
      <thead><tr><td></td><th scope="col">tomd</th><th scope="col">Planner</th></tr></thead>
      <tbody id="scores">
        ${SCORES.map(([key, name, meaning, format]) => html`<tr data-score=${key}>
          <th scope="row">${name}<p class="quiet">${meaning}</p></th>
          ${[tomd, planner].map((scores) => html`<td>${scores[key] === null ? "–" : format(scores[key])}</td>`)}
        </tr>`)}
      </tbody>
    </table>`}
  </section>`;
}
