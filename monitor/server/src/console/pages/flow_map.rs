//! The map of who sends to whom: shares on the left, their subscribers on the right.

use std::{cmp::Reverse, collections::BTreeSet};

use towpath_config::Unit;

use super::context::PageContext;
use crate::console::api::{nodes, overview::FeedFlow};

const ROW_HEIGHT: usize = 52;
/// On each side. The flows in trouble come first, then the busiest.
const MAX_BOXES: usize = 12;

pub(super) struct FlowMap {
    pub(super) height: usize,
    pub(super) senders: Vec<FlowMapBox>,
    pub(super) receivers: Vec<FlowMapBox>,
    pub(super) lines: Vec<FlowMapLine>,
    pub(super) left_out: usize,
}

pub(super) struct FlowMapBox {
    /// The node whose page it leads to. `None` for another organisation's.
    pub(super) node: Option<String>,
    pub(super) label: String,
    pub(super) note: String,
    pub(super) tone: &'static str,
}

pub(super) struct FlowMapLine {
    pub(super) path: String,
    pub(super) tone: &'static str,
    pub(super) is_moving: bool,
    pub(super) hint: String,
}

impl FlowMap {
    pub(super) fn new(flows: &[FeedFlow], ctx: &PageContext) -> Self {
        let trouble = |flow: &FeedFlow| {
            ["busy", "minor", "major", "critical"]
                .iter()
                .position(|tone| *tone == ctx.tone(&flow.state))
        };
        let (mut shown, mut shares, mut nodes) =
            (Vec::from_iter(flows), BTreeSet::new(), BTreeSet::new());
        shown.sort_by_key(|flow| Reverse((trouble(flow), flow.recent.files + flow.recent.records)));
        shown.retain(|flow| {
            let fits =
                |side: &BTreeSet<&str>, name: &str| side.len() < MAX_BOXES || side.contains(name);
            let both_fit = fits(&shares, &flow.share) && fits(&nodes, &flow.node);
            if both_fit {
                shares.insert(&flow.share);
                nodes.insert(&flow.node);
            }
            both_fit
        });

        let height = ROW_HEIGHT * shares.len().max(nodes.len()).max(3);
        // Lines cross less if each node stands about opposite its shares.
        let (shares, mut nodes) = (Vec::from_iter(shares), Vec::from_iter(nodes));
        let row =
            |side: &[&str], name: &str| side.iter().take_while(|other| **other != name).count();
        nodes.sort_by_cached_key(|node| {
            let rows = Vec::from_iter(
                shown
                    .iter()
                    .filter(|flow| flow.node == *node)
                    .map(|flow| row(&shares, &flow.share)),
            );
            100 * rows.iter().sum::<usize>() / rows.len()
        });
        // The template spreads each side evenly over the height.
        let y = |side: &[&str], name: &str| (2 * row(side, name) + 1) * height / (2 * side.len());
        let lines = shown.iter().rev().map(|flow| {
            let (from, to) = (y(&shares, &flow.share), y(&nodes, &flow.node));
            FlowMapLine {
                path: format!("M0 {from}C50 {from} 50 {to} 100 {to}"),
                tone: ctx.tone(&flow.state),
                is_moving: flow.recent.files + flow.recent.records > 0 && trouble(flow) < Some(1),
                hint: format!(
                    "{} → {}: {}",
                    flow.subscription,
                    flow.node,
                    ctx.word(&flow.state)
                ),
            }
        });
        let place = |label: &str, end: fn(&FeedFlow) -> &str| {
            let own = Vec::from_iter(shown.iter().filter(|flow| end(flow) == label));
            let (worst, lag) = (
                own[0],
                own.iter().map(|flow| flow.lag_seconds).max().unwrap_or(0),
            );
            let is_current = ![nodes::SILENT, nodes::UNKNOWN].contains(&worst.state.as_str());
            let note = match lag {
                _ if !is_current => ctx.word(&worst.state),
                0 => ctx.word(&worst.state),
                _ => format!(
                    "{} · {}",
                    ctx.word(&worst.state),
                    ctx.voice.amount(lag as f64, Unit::Seconds)
                ),
            };
            let node = label
                .split('.')
                .next()
                .filter(|node| ctx.has_node(node))
                .map(str::to_owned);
            (
                own.len(),
                FlowMapBox {
                    node,
                    label: label.to_owned(),
                    note,
                    tone: ctx.tone(&worst.state),
                },
            )
        };
        let senders = shares.iter().map(|share| place(share, |flow| &flow.share));
        Self {
            height,
            senders: senders
                .map(|(count, place)| FlowMapBox {
                    note: ctx.n("subscribers: {n}", count),
                    tone: "plain",
                    ..place
                })
                .collect(),
            receivers: nodes
                .iter()
                .map(|node| place(node, |flow| &flow.node).1)
                .collect(),
            lines: lines.collect(),
            left_out: flows.len() - shown.len(),
        }
    }
}
