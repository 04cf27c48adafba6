// Serves an agent on workerd: node serve.mjs PORT DATA_FOLDER.
// With MODEL_URL set that is talker.js, and otherwise counter.js.
import { buildSync } from "esbuild";
import { convertV4MiniflareOptions, Miniflare } from "miniflare";

const [port, resourcePersistencePath] = process.argv.slice(2);
const { MODEL_URL = "" } = process.env;
const className = MODEL_URL ? "Talker" : "Counter";
const { outputFiles } = buildSync({
  entryPoints: [`${import.meta.dirname}/${className.toLowerCase()}.js`],
  conditions: ["workerd", "worker", "browser"],
  mainFields: ["module", "main"],
  target: "es2022", // workerd cannot parse decorators.
  external: ["cloudflare:*"],
  ...{ bundle: true, write: false, keepNames: true, format: "esm", platform: "node" },
});
const worker = {
  script: outputFiles[0].text,
  modules: true,
  compatibilityDate: "2026-12-01",
  compatibilityFlags: ["nodejs_compat"],
  bindings: { MODEL_URL },
  durableObjects: { [className]: { className, useSQLite: true } },
};
const local = { host: "127.0.0.1", port: Number(port), resourcePersistencePath, name: "peer" };
const offline = { cf: false, telemetry: { enabled: false }, logRequests: false };
const runtime = new Miniflare(convertV4MiniflareOptions({ ...worker, ...local, ...offline }));
console.log("ready", (await runtime.ready).host);
