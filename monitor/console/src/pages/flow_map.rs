//! Computes the overview's map of who sends to whom: shares on the left, their subscribers on the
//! right, and a line for each feed.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use towpath_config::MetricUnit;

use super::context::PageContext;
use crate::api::nodes;
use crate::api::overview::FeedFlow;

/// The height of one box with its margin, in pixels.
const ROW_HEIGHT: usize = 52;
/// Each side has no more boxes than this.
const MAX_BOXES: usize = 12;

/// A map that is ready to be drawn.
pub(super) struct FlowMap {
    pub(super) height: usize,
    pub(super) senders: Vec<FlowMapBox>,
    pub(super) receivers: Vec<FlowMapBox>,
    pub(super) lines: Vec<FlowMapLine>,
    /// How many flows did not fit.
    pub(super) left_out: usize,
}

/// A share or a subscriber.
pub(super) struct FlowMapBox {
    /// The node to whose page the box links, or `None` for another organisation's.
    pub(super) node: Option<String>,
    pub(super) label: String,
    pub(super) note: String,
    /// The CSS class of its colour.
    pub(super) tone: &'static str,
}

/// One feed.
pub(super) struct FlowMapLine {
    /// The SVG path, in a box that is 100 wide.
    pub(super) path: String,
    pub(super) tone: &'static str,
    /// Whether the line is animated, because data has flowed lately and nothing is wrong.
    pub(super) is_moving: bool,
    pub(super) hint: String,
}

impl FlowMap {
    pub(super) fn new(flows: &[FeedFlow], ctx: &PageContext) -> Self {
        let shown = flows_that_fit(flows, ctx);
        let shares = Vec::from_iter(BTreeSet::from_iter(shown.iter().map(|flow| &*flow.share)));
        let nodes = nodes_opposite_shares(&shown, &shares);
        let height = ROW_HEIGHT * shares.len().max(nodes.len()).max(3);

        // The template spreads each side evenly over the height.
        let y =
            |side: &[&str], name: &str| (2 * row_of(side, name) + 1) * height / (2 * side.len());
        // The worst flows are drawn last, and so on top.
        let lines = shown
            .iter()
            .rev()
            .map(|flow| line(flow, y(&shares, &flow.share), y(&nodes, &flow.node), ctx));
        Self {
            height,
            senders: shares
                .iter()
                .map(|share| share_box(share, &shown, ctx))
                .collect(),
            receivers: nodes
                .iter()
                .map(|node| subscriber_box(node, &shown, ctx))
                .collect(),
            lines: lines.collect(),
            left_out: flows.len() - shown.len(),
        }
    }
}

/// Ranks a flow's state: `None` if it is at rest, 0 if it is busy, and more if it is in trouble.
fn severity(flow: &FeedFlow, ctx: &PageContext) -> Option<usize> {
    let tones = ["busy", "minor", "major", "critical"];
    tones.iter().position(|tone| *tone == ctx.tone(&flow.state))
}

fn recent_items(flow: &FeedFlow) -> u64 {
    flow.recent.files + flow.recent.records
}

/// Chooses the flows to show. Those in trouble come first, and then the busiest.
fn flows_that_fit<'a>(flows: &'a [FeedFlow], ctx: &PageContext) -> Vec<&'a FeedFlow> {
    let mut shown = Vec::from_iter(flows);
    shown.sort_by_key(|flow| Reverse((severity(flow, ctx), recent_items(flow))));
    let mut shares = BTreeSet::new();
    let mut nodes = BTreeSet::new();
    let fits = |side: &BTreeSet<&str>, name: &str| side.len() < MAX_BOXES || side.contains(name);
    shown.retain(|flow| {
        let both_fit = fits(&shares, &flow.share) && fits(&nodes, &flow.node);
        if both_fit {
            shares.insert(&flow.share);
            nodes.insert(&flow.node);
        }
        both_fit
    });
    shown
}

/// Orders the subscribers by the mean row of their shares, so that fewer lines cross.
fn nodes_opposite_shares<'a>(shown: &[&'a FeedFlow], shares: &[&str]) -> Vec<&'a str> {
    let mut nodes = Vec::from_iter(BTreeSet::from_iter(shown.iter().map(|flow| &*flow.node)));
    nodes.sort_by_cached_key(|node| {
        let own_flows = shown.iter().filter(|flow| flow.node == *node);
        let rows = Vec::from_iter(own_flows.map(|flow| row_of(shares, &flow.share)));
        100 * rows.iter().sum::<usize>() / rows.len()
    });
    nodes
}

fn row_of(side: &[&str], name: &str) -> usize {
    side.iter().take_while(|other| **other != name).count()
}

/// Makes a flow's line, from the height `from` on the left to `to` on the right.
fn line(flow: &FeedFlow, from: usize, to: usize, ctx: &PageContext) -> FlowMapLine {
    let is_in_trouble = severity(flow, ctx) >= Some(1);
    FlowMapLine {
        path: format!("M0 {from}C50 {from} 50 {to} 100 {to}"),
        tone: ctx.tone(&flow.state),
        is_moving: recent_items(flow) > 0 && !is_in_trouble,
        hint: format!(
            "{} → {}: {}",
            flow.subscription,
            flow.node,
            ctx.word(&flow.state)
        ),
    }
}

fn share_box(share: &str, shown: &[&FeedFlow], ctx: &PageContext) -> FlowMapBox {
    let subscribers = shown.iter().filter(|flow| flow.share == share).count();
    FlowMapBox {
        node: linked_node(share, ctx),
        label: share.to_owned(),
        note: ctx.n("subscribers: {n}", subscribers),
        tone: "plain",
    }
}

/// Makes a subscriber's box, with the state of its worst flow and its longest lag.
fn subscriber_box(node: &str, shown: &[&FeedFlow], ctx: &PageContext) -> FlowMapBox {
    let own_flows = Vec::from_iter(shown.iter().filter(|flow| flow.node == node));
    let worst_state = &own_flows[0].state;
    let lags = own_flows.iter().map(|flow| flow.lag_seconds);
    let lag = lags.max().unwrap_or(0);
    let is_current = ![nodes::SILENT, nodes::UNKNOWN].contains(&worst_state.as_str());
    let state = ctx.word(worst_state);
    let note = if is_current && lag > 0 {
        format!(
            "{state} · {}",
            ctx.locale.amount(lag as f64, MetricUnit::Seconds)
        )
    } else {
        state
    };
    FlowMapBox {
        node: linked_node(node, ctx),
        label: node.to_owned(),
        note,
        tone: ctx.tone(worst_state),
    }
}

/// Returns the node in the name of a node or a share, if the viewer may open its page.
fn linked_node(label: &str, ctx: &PageContext) -> Option<String> {
    let node = label.split('.').next()?;
    ctx.has_node(node).then(|| node.to_owned())
}
