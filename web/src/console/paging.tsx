// A page's main list keeps its position in the URL. A list inside a card keeps its own.
import { type ReactNode, useState } from "react";
import { read } from "../ui/http";
import { to } from "./api";
import { usePlace } from "./place";

export function Pages({ next, children }: { next: string | null; children?: ReactNode }) {
  const { page, query } = usePlace();
  return (
    <div className="row">
      {children}
      <span className="grow" />
      {query.from && (
        <a className="button" href={to(page, { ...query, from: null })}>
          First page
        </a>
      )}
      {next && (
        <a className="button" href={to(page, { ...query, from: next })}>
          Next page
        </a>
      )}
    </div>
  );
}

/** `at` is where the shown page begins, and undefined on the first. */
export function usePager<Position>() {
  const [trail, setTrail] = useState<Position[]>([]);
  const buttons = (next: Position | null) =>
    (trail.length > 0 || next !== null) && (
      <>
        <button
          type="button"
          data-repeats
          aria-disabled={!trail.length}
          onClick={() => setTrail(trail.slice(0, -1))}
        >
          Previous
        </button>
        <button
          type="button"
          data-repeats
          aria-disabled={next === null}
          onClick={() => next === null || next === trail.at(-1) || setTrail([...trail, next])}
        >
          Next
        </button>
      </>
    );
  return { at: trail.at(-1), buttons };
}

/** For a list that is paged by offset. `controls` says which rows are shown, and turns the page. */
export function useOffset(total: number, size: number) {
  const { at: offset = 0, buttons } = usePager<number>();
  const end = Math.min(offset + size, total);
  const controls = (total > size || offset > 0) && (
    <>
      <span className="muted">
        {offset < end && `${offset + 1} to ${end} of ${total.toLocaleString("en")}`}
      </span>
      {buttons(end < total ? end : null)}
    </>
  );
  return { offset, controls };
}

/** Every page of a list. `nextOf` gives the position that follows a page, if there is one. */
export async function allPages<Page>(
  urlAt: (position?: string) => string,
  nextOf: (page: Page) => string | null,
) {
  const pages: Page[] = [];
  for (let position: string | null | undefined; position !== null; ) {
    const page: Page = await read(urlAt(position));
    pages.push(page);
    position = nextOf(page);
  }
  return pages;
}
