// Loaded after testharness.js, to pass each result on to `host`.
"use strict";
(() => {
  add_completion_callback((tests, harness) => {
    for (const test of tests) host.report(test.name, test.status === test.PASS, String(test.message ?? harness.message));
    // A failure of the set-up has just been reported for each test that it kept from running.
    host.finish(harness.status === harness.OK || tests.some((test) => test.status === test.NOTRUN), String(harness.message));
  });

  // Some tests do not await their assertions. A browser would report an unhandled rejection, which this engine cannot
  // see. So a test lasts until no task is left, and fails if any assertion did.
  let failures = [];
  Object.defineProperty(AssertionError.prototype, "message", {
    set(value) {
      Object.defineProperty(this, "message", { value });
      failures.push(this);
    },
  });
  const promiseTest = promise_test;
  globalThis.promise_test = (body, ...rest) =>
    promiseTest(async (test) => {
      failures = [];
      await body.call(test, test);
      await whenIdle();
      if (failures.length) throw failures[0];
    }, ...rest);
})();
