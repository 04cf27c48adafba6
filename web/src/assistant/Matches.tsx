import useSWR from "swr";
import { Empty, Problem } from "../ui/basics";
import { linkTo } from "./place";
import { type Threads, titleOf } from "./useThreads";

type Props = { words: string; threads: Threads; onOpen: () => void };

export function Matches({ words, threads, onOpen }: Props) {
  // With the list in the key, it searches again whenever a chat changes.
  const { data, error } = useSWR([words, threads.list], () => threads.search(words), {
    keepPreviousData: true,
  });
  if (error) return <Problem error={error} />;
  if (data?.length === 0) return <Empty title="No chat has these words" />;
  return (
    <ul className="threads" aria-label="Matches">
      {data?.map((match) => (
        <li key={match.id}>
          <a href={linkTo(match.id, match.message_id)} onClick={onOpen}>
            <span className="clip">{titleOf(match)}</span>
            {match.message_id && <span className="excerpt muted small">{match.excerpt}</span>}
          </a>
        </li>
      ))}
    </ul>
  );
}
