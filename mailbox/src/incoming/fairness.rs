//! Chooses between the urgent and the normal queue, so that urgent letters go first and normal
//! letters never starve.

/// After this many urgent rounds in a row, waiting normal letters get one round.
const MAX_URGENT_ROUNDS: u32 = 4;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum QueueChoice {
    Urgent,
    Normal,
    /// Both queues are empty.
    Wait,
}

#[derive(Default)]
pub(super) struct QueueFairness {
    consecutive_urgent_rounds: u32,
}

impl QueueFairness {
    /// Picks the queue for the next round, given which queues have something waiting.
    pub(super) fn choose(&mut self, has_urgent: bool, has_normal: bool) -> QueueChoice {
        let is_normal_due = has_normal && self.consecutive_urgent_rounds >= MAX_URGENT_ROUNDS;
        if has_urgent && !is_normal_due {
            self.consecutive_urgent_rounds =
                MAX_URGENT_ROUNDS.min(self.consecutive_urgent_rounds + 1);
            return QueueChoice::Urgent;
        }
        self.consecutive_urgent_rounds = 0;
        if has_normal {
            QueueChoice::Normal
        } else {
            QueueChoice::Wait
        }
    }
}

#[cfg(test)]
mod tests {
    use super::QueueChoice::*;
    use super::QueueFairness;

    #[test]
    fn normal_letters_get_every_fifth_round_while_both_queues_are_busy() {
        let mut fairness = QueueFairness::default();
        for _ in 0..3 {
            let choices = [(); 5].map(|()| fairness.choose(true, true));
            assert_eq!(choices, [Urgent, Urgent, Urgent, Urgent, Normal]);
        }
    }

    #[test]
    fn a_normal_letter_is_served_at_once_after_a_long_run_of_urgent_ones() {
        let mut fairness = QueueFairness::default();
        for _ in 0..100 {
            assert_eq!(fairness.choose(true, false), Urgent);
        }
        assert_eq!(fairness.choose(true, true), Normal);
    }

    #[test]
    fn urgent_letters_go_first_again_after_an_idle_moment() {
        let mut fairness = QueueFairness::default();
        for _ in 0..4 {
            fairness.choose(true, false);
        }
        assert_eq!(fairness.choose(false, false), Wait);
        assert_eq!(fairness.choose(true, true), Urgent);
    }
}
