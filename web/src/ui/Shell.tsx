import type { LucideIcon } from "lucide-react";
import { type ReactNode, useEffect, useRef } from "react";
import { Logo, ThemeButton } from "./basics";
import { Account } from "./Identity";

export type Section = {
  href: string;
  title: string;
  icon: LucideIcon;
  current: boolean;
  count?: number | string;
};

/** On a phone the sections are one row that scrolls. */
function centre(link: HTMLElement | null) {
  link?.parentElement?.scrollTo({ left: link.offsetLeft - (innerWidth - link.offsetWidth) / 2 });
}

export function Shell(props: {
  name: string;
  note?: string;
  sections: Section[];
  search?: ReactNode;
  children: ReactNode;
}) {
  const main = useRef<HTMLElement>(null);
  return (
    <div className="shell">
      <header>
        <button type="button" className="skip" onClick={() => main.current?.focus()}>
          Skip to the content
        </button>
        <div className="brand">
          <Logo />
          <div className="grow">
            <strong className="clip">{props.name}</strong>
            <span className="clip muted small">{props.note}</span>
          </div>
          <ThemeButton />
        </div>
        {props.search}
        <nav aria-label="Sections">
          {props.sections.map(({ href, title, icon: Icon, current, count }) => (
            <a
              key={href}
              href={href}
              aria-current={current ? "page" : undefined}
              ref={current ? centre : null}
            >
              <Icon />
              {title}
              {count ? <span className="badge warn">{count}</span> : null}
            </a>
          ))}
        </nav>
        <Account />
      </header>
      <main ref={main} tabIndex={-1} className="stack">
        {props.children}
      </main>
    </div>
  );
}

export function Heading(props: { title: string; about?: ReactNode; children?: ReactNode }) {
  useEffect(() => {
    document.title = `${props.title} · Roost`;
  }, [props.title]);
  return (
    <div className="row heading">
      <div className="grow">
        <h1>{props.title}</h1>
        <div className="muted">{props.about}</div>
      </div>
      {props.children && <div className="row">{props.children}</div>}
    </div>
  );
}
