// The little of a browser's window that the tests use, and a queue of tasks.
"use strict";
globalThis.self = globalThis.window = globalThis;
globalThis.crossOriginIsolated = true;
globalThis.location = { search: host.query(), pathname: "" };
globalThis.URLSearchParams = class extends Map {
  constructor(query) {
    super(query.slice(1).split("&").map((pair) => pair.split("=")));
  }
};

(() => {
  const tasks = [];
  const idlers = [];
  globalThis.nextTask = () => new Promise((resolve) => tasks.push(resolve));
  globalThis.whenIdle = () => new Promise((resolve) => idlers.push(resolve));
  // Whether there was anything to run.
  globalThis.runTask = () => {
    const task = tasks.shift() ?? idlers.shift();
    task?.();
    return task !== undefined;
  };
})();
