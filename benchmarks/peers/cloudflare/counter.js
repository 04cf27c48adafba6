// The work of benchmarks/apps/side_by_side.py, on Cloudflare's Agents SDK.
import { Agent, callable, routeAgentRequest } from "agents";

export class Counter extends Agent {
  initialState = { count: 0 };

  onRequest() {
    return Response.json({ count: this.increment() });
  }

  @callable()
  increment() {
    this.setState({ count: this.state.count + 1 });
    return this.state.count;
  }
}

export default { fetch: (request, env) => routeAgentRequest(request, env) };
