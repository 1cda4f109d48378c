// Numbers, times and names, in words for people.

import { ALGORITHMS } from "./algorithms.js";
import { h } from "./dom.js";

const NONE = "–";
const format = (options) => new Intl.NumberFormat("en", options).format;
const whole = format({ maximumFractionDigits: 0 });
const significant = format({ maximumSignificantDigits: 4 });
const scientific = format({ notation: "scientific", maximumSignificantDigits: 3 });
const share = format({ style: "percent", minimumFractionDigits: 1, maximumFractionDigits: 1 });
const minus = (text) => text.replaceAll("-", "−");

export function number(value) {
  if (value == null || Number.isNaN(value)) return NONE;
  const size = Math.abs(value);
  if (size >= 1e13 || (size && size < 1e-4)) return minus(scientific(value)).toLowerCase();
  return minus(size >= 1000 ? whole(value) : significant(value || 0));
}

export const signed = (value) => (value > 0 ? "+" : "") + number(value && Number(value.toPrecision(3)));

/** Only all and none read as 100% and 0%. */
export function percent(value) {
  if (!Number.isFinite(value)) return NONE;
  if (value > 0 && value < 0.0005) return "<0.1%";
  return value >= 0.9995 && value < 1 ? ">99.9%" : minus(share(value));
}

export const count = (n, noun) => `${number(n)} ${n === 1 ? noun : noun + (noun.endsWith("s") ? "es" : "s")}`;
export const range = (pair, show = number) => (pair ? `${show(pair[0])} to ${show(pair[1])}` : NONE);

const moment = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "short" });
export const time = (text) => h("time", { datetime: text }, moment.format(new Date(text)));

export function duration(from, to) {
  const seconds = Math.max(0, (new Date(to ?? Date.now()) - new Date(from)) / 1000);
  if (seconds < 60) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
}

/** The service's messages put the names of fields in backticks. */
export const prose = (text) =>
  text.split(/`([^`]+)`/).map((part, place) => (place % 2 ? h("code", part) : part));

/** A user's label or column, set apart from the sentence around it. */
export const named = (value) => h("bdi.named", String(value));

const METRICS = {
  mean_cost: ["Cost of errors", "For a row, by the costs that it was trained with."],
  auc: ["AUC", "How well it ranks rows: 0.5 is chance, and 1 is perfect."],
  accuracy: ["Accuracy", "The share of rows whose class it gets right."],
  log_loss: ["Log loss", "How far its probabilities are from the truth. Lower is better."],
  brier: ["Brier score", "The squared error of its probabilities. Lower is better."],
  deviance: ["Deviance", "The loss that suits its family. Lower is better."],
  r2: ["R²", "The share of the variation that it explains."],
  mae: ["Mean error", "How far off it is on average (MAE)."],
  rmse: ["RMSE", "A typical error, with large ones counting more."],
};

export const metricName = (metric) => METRICS[metric]?.[0] ?? metric.toUpperCase();
export const metricMeaning = (metric) => METRICS[metric][1];
export const metricValue = (metric, value) => (metric === "accuracy" ? percent(value) : number(value));
/** Those of a set of figures that are worth showing, the most telling first. */
export const metricsIn = (figures) =>
  Object.keys(METRICS).filter((metric) =>
    ({ deviance: hasOwnDeviance(figures), mean_cost: figures.mean_cost != null })[metric] ?? metric in figures);
/** A Gaussian's deviance only repeats its squared error. */
export const hasOwnDeviance = ({ deviance, mse }) => deviance != null && Math.abs(deviance - mse) > 1e-9 * mse;

export const algorithmName = (algorithm) => ALGORITHMS[algorithm]?.title ?? algorithm;

export const settings = (params) =>
  Object.entries(params)
    .filter(([, value]) => value != null)
    .map(([name, value]) => `${name}: ${typeof value === "number" ? number(value) : spelt(value)}`)
    .join(", ");

const spelt = (value) => (typeof value === "object" ? JSON.stringify(value) : value);

/** A shell word that stands for exactly this text. */
const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;

export const curl = (url, body, key = "$FITSERVE_API_KEY") =>
  `curl -H "Authorization: Bearer ${key}" \\\n  ${shellWord(url)} \\\n  -d ${shellWord(JSON.stringify(body))}`;
