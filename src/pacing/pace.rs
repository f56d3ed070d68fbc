//! How long to pause after a failure, by its cause. Plain functions of what has happened so far.

use std::{ops::Range, time::Duration};

use crate::store::failure::Kind;

/// What a request may cost a DynamoDB that is in trouble.
const MAX_CALLS: u32 = 8;
/// Work that reads a lot still gets this many tries.
const MIN_SETBACKS: u32 = 3;
const MAX_REJECTIONS: u32 = 3;
const MAX_PAUSE: u64 = 1600;
/// Rivals for one item each try once in each round, which ends this many milliseconds after the
/// first conflict. The first is short, for a lone rival. The next spreads a crowd out, and the
/// rest shrink as it thins.
const ROUNDS: [u64; 9] = [10, 50, 450, 800, 1110, 1380, 1600, 1780, 1910];

#[derive(Debug, Default)]
pub(super) struct Pace {
    calls: u32,
    /// The calls that count towards `MAX_CALLS`. One that only lost a race does not count.
    charged: u32,
    setbacks: u32,
    rejections: u32,
    twins: u32,
    conflicts: usize,
    first_conflict: Option<Duration>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    /// For a random time in this range of milliseconds, so that rivals drift apart.
    Pause(Range<u64>),
    GiveUp,
    /// The credentials stay refused after the SDK has had its chance to mend them.
    Unauthorized,
}

impl Pace {
    pub fn called(&mut self) {
        self.calls += 1;
    }

    /// Whether another round, of a read and a write, would go over the limit.
    pub fn is_spent(&self) -> bool {
        self.setbacks >= MIN_SETBACKS && self.calls.max(self.setbacks) + 2 > MAX_CALLS
    }

    /// `elapsed` is the request's age.
    pub fn after(&mut self, kind: Kind, elapsed: Duration) -> Verdict {
        let longest = match kind {
            Kind::Defect | Kind::Deferred => return Verdict::GiveUp,
            Kind::Contended => return self.next_round(elapsed),
            Kind::Twin => {
                self.calls = self.charged;
                self.twins += 1;
                return up_to(grown(20, 2, self.twins).min(200));
            }
            Kind::Rejected => {
                self.rejections += 1;
                if self.rejections == MAX_REJECTIONS {
                    return Verdict::Unauthorized;
                }
                20
            }
            Kind::Throttled | Kind::Unavailable => grown(200, 2, self.setbacks + 1),
            // One reset connection is usually nothing more.
            Kind::Unsettled => grown(25, 4, self.setbacks + 1),
        };
        self.charged = self.calls;
        self.setbacks += 1;
        if self.is_spent() { Verdict::GiveUp } else { up_to(longest) }
    }

    fn next_round(&mut self, elapsed: Duration) -> Verdict {
        self.calls = self.charged;
        self.conflicts += 1;
        let since = (elapsed - *self.first_conflict.get_or_insert(elapsed)).as_millis() as u64;
        Verdict::Pause(match ROUNDS.get(self.conflicts) {
            Some(end) if *end > since => {
                ROUNDS[self.conflicts - 1].saturating_sub(since)..end - since
            }
            _ => 20..200,
        })
    }
}

/// `first` for the first time, and `factor` times as long for each time after.
fn grown(first: u64, factor: u64, time: u32) -> u64 {
    first.saturating_mul(factor.saturating_pow(time - 1)).min(MAX_PAUSE)
}

fn up_to(longest: u64) -> Verdict {
    Verdict::Pause(longest / 2..longest)
}

#[cfg(test)]
mod tests {
    use super::{Verdict::*, *};

    /// The verdicts when each round makes `calls` calls and fails at once, up to the last or the tenth.
    fn verdicts(pace: &mut Pace, kind: Kind, calls: u32) -> Vec<Verdict> {
        let mut verdicts = Vec::new();
        while verdicts.len() < 10 && matches!(verdicts.last(), None | Some(Pause(_))) {
            (0..calls).for_each(|_| pace.called());
            verdicts.push(pace.after(kind, Duration::ZERO));
        }
        verdicts
    }

    fn fresh(kind: Kind, calls: u32) -> Vec<Verdict> {
        verdicts(&mut Pace::default(), kind, calls)
    }

    #[test]
    fn trouble_gets_few_calls_far_apart() {
        let pauses = [100..200, 200..400, 400..800, 800..1600, 800..1600, 800..1600];
        let expected: Vec<_> = pauses.into_iter().map(Pause).chain([GiveUp]).collect();
        assert_eq!(fresh(Kind::Throttled, 1), expected);
        assert_eq!(fresh(Kind::Throttled, 0), expected, "a failure with no call counts as one");
        assert_eq!(
            fresh(Kind::Unsettled, 2),
            [Pause(12..25), Pause(50..100), Pause(200..400), GiveUp]
        );
        assert_eq!(fresh(Kind::Throttled, 20).len(), 3);
        assert_eq!(fresh(Kind::Rejected, 1), [Pause(10..20), Pause(10..20), Unauthorized]);
        assert_eq!(fresh(Kind::Unavailable, 1), expected);
        assert_eq!(fresh(Kind::Defect, 1), [GiveUp]);
        assert_eq!(fresh(Kind::Deferred, 1), [GiveUp]);
    }

    #[test]
    fn rivals_are_waited_for_without_using_up_the_calls() {
        for kind in [Kind::Twin, Kind::Contended] {
            let mut pace = Pace::default();
            (0..3).for_each(|_| pace.called());
            pace.after(Kind::Throttled, Duration::ZERO);
            assert!(verdicts(&mut pace, kind, 2).iter().all(|verdict| matches!(verdict, Pause(_))));
            assert_eq!(verdicts(&mut pace, Kind::Throttled, 1).len(), 4);
        }
        let twins = [10..20, 20..40, 40..80, 80..160, 100..200, 100..200].map(Pause);
        assert_eq!(fresh(Kind::Twin, 1)[..6], twins);
    }

    #[test]
    fn a_conflict_is_retried_in_the_next_round() {
        let mut pace = Pace::default();
        let mut at = |millis| pace.after(Kind::Contended, Duration::from_millis(millis));
        let pauses = [at(1000), at(1030), at(1500), at(2110), at(9000)];
        assert_eq!(pauses, [10..50, 20..420, 0..300, 20..200, 20..200].map(Pause));
        assert_eq!(fresh(Kind::Contended, 1)[7..9], [Pause(1780..1910), Pause(20..200)]);
    }
}
