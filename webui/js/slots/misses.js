// Why a request missed the cache, in words.

import { counted } from "../format.js";

const REASONS = {
  first_seen: () => "no recent request began like this one.",
  diverged: (tokens) => `it differs from the closest earlier request after ${tokens}. Put what changes last.`,
  evicted: (tokens) => `${tokens} had been computed before, but had left the cache. Raise -c or -cram, or add --cache-dir.`,
  not_reusable: (tokens) => `${tokens} are cached, but this model cannot start from that point.`,
  disabled: () => "the cache was turned off for this request.",
};

export const whyMissed = ({ cache_miss: reason, cache_miss_at: at = 0 }) =>
  reason && `Cache miss: ${REASONS[reason]?.(counted(at, "token")) ?? reason}`;
