// The work of benchmarks/apps/side_by_side.py, on Rivet's actors.
import { actor, setup } from "rivetkit";
import { workflow } from "rivetkit/workflow";

async function increment(context) {
  context.state.count += 1;
  const { count } = context.state;
  // Without this, Rivet answers first and saves up to a second later.
  await context.saveState({ immediate: true });
  return count;
}

const counter = actor({
  state: { count: 0 },
  actions: { increment },
  async onRequest(context) {
    return Response.json({ count: await increment(context), id: context.actorId });
  },
});

// A run is an actor, which starts when its key is first used. The key begins with the step count.
const steps = actor({
  createVars: () => Promise.withResolvers(),
  run: workflow(async (run) => {
    const count = await run.step("count", async (context) => Number.parseInt(context.key[0], 10));
    let sum = 0;
    for (let n = 0; n < count; n++) sum += await run.step(`step ${n}`, async () => n);
    await run.step("output", async (context) => context.vars.resolve(sum));
  }),
  actions: { output: (context) => context.vars.promise },
  options: { actionTimeout: 120_000 },
});

setup({ use: { counter, steps }, noWelcome: true }).start();
// The engine is not up yet, so the first caller has to try again.
console.log(`ready 127.0.0.1:${process.env.RIVET_RUN_ENGINE_PORT}`);
