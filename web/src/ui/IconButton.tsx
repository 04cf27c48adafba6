import type { LucideIcon } from "lucide-react";
import type { ComponentProps } from "react";

type Props = ComponentProps<"button"> & { icon: LucideIcon; label: string };

/** A small button with only an icon. Its label is read aloud, and shown as a tooltip. */
export function IconButton({ icon: Icon, label, ...rest }: Props) {
  return (
    <button type="button" className="quiet icon" aria-label={label} title={label} {...rest}>
      <Icon />
    </button>
  );
}
