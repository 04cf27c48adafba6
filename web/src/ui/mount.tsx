import "./noEval";
import { Component, type ReactNode } from "react";
import { createRoot } from "react-dom/client";
import { Problem } from "./basics";
import { guardClicks } from "./clickGuard";
import { SessionGate } from "./Identity";
import { watchSession } from "./session";
import "./theme.css";

export function mount(page: ReactNode) {
  const root = document.getElementById("root") as HTMLElement;
  guardClicks();
  watchSession();
  createRoot(root).render(
    <Boundary>
      <SessionGate>{page}</SessionGate>
    </Boundary>,
  );
}

/** Shows an error in place of the part that threw it, so that the rest still works. */
export class Boundary extends Component<{ children: ReactNode }, { error?: unknown }> {
  state: { error?: unknown } = {};

  static getDerivedStateFromError(error: unknown) {
    return { error };
  }

  render() {
    return this.state.error ? <Problem error={this.state.error} /> : this.props.children;
  }
}
