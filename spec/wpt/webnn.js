// WebNN's interfaces, as a browser's bindings would give them. Every check and every result is mlgraph's, through
// `host` (bridge.py). Only promises, and the typed arrays that they fill, are handled here.
"use strict";
(() => {
  const handles = new WeakMap();
  const destroyed = new WeakSet();
  const watchers = []; // of contexts that may be lost
  let limits; // the same for every context, and asked for thousands of times
  const registry = new FinalizationRegistry(host.release);

  const isBuffer = (x) => x instanceof ArrayBuffer || x instanceof SharedArrayBuffer;
  const isDetached = (x) => (x.buffer ?? x).detached;
  const bytesOf = (x) =>
    isDetached(x) ? new Uint8Array() : isBuffer(x) ? new Uint8Array(x) : new Uint8Array(x.buffer, x.byteOffset, x.byteLength);

  function encode(x) {
    if (typeof x === "bigint") return { bigint: String(x) };
    if (typeof x === "number") return { number: Object.is(x, -0) ? "-0" : String(x) };
    if (x === null || typeof x !== "object") return x ?? null;
    if (handles.has(x)) return { handle: handles.get(x) };
    if (isBuffer(x) || ArrayBuffer.isView(x)) return { buffer: host.store(bytesOf(x).toBase64(), x[Symbol.toStringTag]) };
    if (Array.isArray(x)) return Array.from(x, encode);
    return { entries: Object.entries(x).filter(([, v]) => v !== undefined).map(([k, v]) => [k, encode(v)]) };
  }

  function decode(x) {
    if (x === null || typeof x !== "object") return x ?? undefined;
    if (Array.isArray(x)) return Object.freeze(x.map(decode));
    if ("buffer" in x) return Uint8Array.fromBase64(host.take(x.buffer)).buffer;
    if ("plain" in x) return x.plain;
    return bind(Object.create(globalThis[x.interface].prototype), x.handle);
  }

  function bind(object, handle) {
    handles.set(object, handle);
    registry.register(object, handle);
    return object;
  }

  function send(target, member, parameters) {
    const reply = JSON.parse(host.call(handles.get(target), member, JSON.stringify(parameters.map(encode))));
    if (!reply.error) return reply.result;
    throw reply.error === "TypeError" ? new TypeError(reply.message) : new DOMException(reply.message, reply.error);
  }

  const call = (target, member, ...parameters) => decode(send(target, member, parameters));

  // The call is made at once. Its promise settles in a later task, unless one of `owners` is destroyed by then.
  async function later(owners, target, member, ...parameters) {
    const result = call(target, member, ...parameters);
    await nextTask();
    if (owners.some((x) => destroyed.has(x))) throw new DOMException(`${member} was aborted`, "InvalidStateError");
    return result;
  }

  function define(name, { attributes = [], methods = [], Interface = class {} }) {
    for (const member of attributes) {
      Object.defineProperty(Interface.prototype, member, { get() { return call(this, member); } });
    }
    for (const member of methods.filter((x) => !(x in Interface.prototype))) {
      Interface.prototype[member] = function (...parameters) { return call(this, member, ...parameters); };
    }
    globalThis[name] = Interface;
  }

  class Destroyable {
    destroy() {
      destroyed.add(this);
      call(this, "destroy");
    }
  }

  define("MLOperand", { attributes: ["dataType", "shape"] });
  define("MLGraph", { methods: ["destroy"] });
  define("MLTensor", {
    attributes: ["dataType", "shape", "readable", "writable", "constant"],
    Interface: class extends Destroyable {},
  });
  define("MLContext", {
    attributes: ["accelerated"],
    methods: ["dispatch", "writeTensor"],
    Interface: class extends Destroyable {
      opSupportLimits() { return (limits ??= call(this, "opSupportLimits")); }
      createTensor(descriptor) { return later([this], this, "createTensor", descriptor); }
      createConstantTensor(descriptor, data) { return later([this], this, "createConstantTensor", descriptor, data); }
      async readTensor(tensor, output) {
        const bytes = await later([this, tensor], this, "readTensor", tensor, output);
        if (output === undefined) return bytes;
        if (isDetached(output)) throw new TypeError("readTensor: the buffer was detached");
        bytesOf(output).set(new Uint8Array(bytes));
      }
      get lost() {
        return new Promise((resolve) => {
          const poll = () => {
            const message = call(this, "lost");
            if (message !== undefined) resolve({ message });
          };
          poll();
          watchers.push(poll);
        });
      }
      destroy() {
        super.destroy();
        watchers.forEach((poll) => poll());
      }
    },
  });
  define("MLGraphBuilder", {
    methods: ["input", "constant", ...JSON.parse(host.operators())],
    Interface: class {
      #context;
      constructor(context) {
        bind(this, send(ml, "MLGraphBuilder", [context]).handle);
        this.#context = context;
      }
      build(outputs) { return later([this.#context], this, "build", outputs); }
    },
  });
  define("ML", {
    Interface: class {
      createContext(options) { return later([], this, "createContext", options); }
    },
  });

  const ml = new ML();
  handles.set(ml, 0);
  globalThis.navigator = { ml };
})();
