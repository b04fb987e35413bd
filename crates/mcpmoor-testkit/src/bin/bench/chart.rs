//! The headline comparisons as an SVG of bar charts, each with its own scale from zero.

use crate::report::short;

const OURS: &str = "mcpmoor";

/// There is no background, so the colours are mid-tones that show on white and on black.
const TEXT_COLOUR: &str = "#737c88";
const OUR_COLOUR: &str = "#2f7de1";
const PEER_COLOUR: &str = "#9199a3";

const COLUMNS: usize = 2;
const PANEL_WIDTH: usize = 430;
const NAME_WIDTH: usize = 120;
const MAX_BAR_LENGTH: f64 = 225.0;
const LINE: usize = 24;

#[derive(Default)]
pub struct Chart {
    panels: Vec<Panel>,
}

struct Panel {
    heading: String,
    /// Ours is the first.
    bars: Vec<(&'static str, f64)>,
}

impl Chart {
    /// Adds a peer to the panel with this heading. Our figure is the one that came with its first.
    pub fn add(&mut self, heading: &str, peer: &'static str, [ours, theirs]: [f64; 2]) {
        match self.panels.iter_mut().find(|panel| panel.heading == heading) {
            Some(panel) => panel.bars.push((peer, theirs)),
            None => self
                .panels
                .push(Panel { heading: heading.into(), bars: vec![(OURS, ours), (peer, theirs)] }),
        }
    }

    /// `None` if nothing was added.
    pub fn svg(&self) -> Option<String> {
        let tallest = self.panels.iter().map(|panel| panel.bars.len()).max()?;
        let panel_height = (tallest + 2) * LINE;
        let width = self.panels.len().min(COLUMNS) * PANEL_WIDTH;
        let height = self.panels.len().div_ceil(COLUMNS) * panel_height;
        let mut svg = format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' \
             viewBox='0 0 {width} {height}' role='img' font-family='Helvetica, Arial, sans-serif' \
             font-size='14' fill='{TEXT_COLOUR}'>\n<title>{OURS} beside its peers</title>\n"
        );
        for (place, panel) in self.panels.iter().enumerate() {
            let (x, y) = (place % COLUMNS * PANEL_WIDTH, place / COLUMNS * panel_height);
            svg += &format!("<g transform='translate({x} {y})'>\n{}</g>\n", panel.svg());
        }
        Some(svg + "</svg>\n")
    }
}

impl Panel {
    fn svg(&self) -> String {
        let largest = self.bars.iter().map(|(_, value)| *value).fold(0.0, f64::max);
        let mut svg = format!("<text x='4' y='18' font-weight='bold'>{}</text>\n", self.heading);
        for (row, &(name, value)) in self.bars.iter().enumerate() {
            let (bar, text) =
                if name == OURS { (OUR_COLOUR, OUR_COLOUR) } else { (PEER_COLOUR, TEXT_COLOUR) };
            let (top, length) = ((row + 1) * LINE + 6, (value / largest * MAX_BAR_LENGTH).max(1.0));
            let (baseline, after) = (top + 13, NAME_WIDTH as f64 + length + 6.0);
            svg += &format!(
                "<text x='4' y='{baseline}' fill='{text}'>{name}</text>\
                 <rect x='{NAME_WIDTH}' y='{top}' width='{length:.1}' height='16' fill='{bar}'/>\
                 <text x='{after:.1}' y='{baseline}' fill='{text}'>{}</text>\n",
                short(value)
            );
        }
        svg
    }
}
