//! One row's slice of a packet's line. Slices stretch, so the line holds when a row is opened.

use maud::{Markup, html};

/// These two are also in `diagram.css`.
const LANE_WIDTH: usize = 128;
const MARKER_Y: usize = 14;

#[derive(Clone, Copy, PartialEq)]
pub enum Marker {
    Point,
    Rule,
    Translation,
    /// Something went wrong here, and the packet went on.
    Fault,
    Loss,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Onward {
    Ends,
    /// The line goes on only while every hop is shown.
    ToMinorRows,
    GoesOn,
}

pub struct Track {
    /// The lane of the row above, if the line comes from there.
    pub from: Option<usize>,
    pub lane: usize,
    pub onward: Onward,
    pub marker: Marker,
}

impl Track {
    pub fn draw(&self) -> Markup {
        let centre = |lane| lane * LANE_WIDTH + LANE_WIDTH / 2;
        let (x, y) = (centre(self.lane), MARKER_Y);
        let gap = if matches!(self.marker, Marker::Point | Marker::Rule) {
            7
        } else {
            11
        };
        html! {
            svg.track aria-hidden="true" {
                @if let Some(from) = self.from.map(centre) {
                    @let (turn, tip, tail) = if from < x { (from + 8, x - gap, x - gap - 9) } else { (from - 8, x + gap, x + gap + 9) };
                    @if from == x {
                        path.line d={ "M" (x) " 0V" (y) } {}
                    } @else {
                        path.line d={ "M" (from) " 0V" (y - 8) "Q" (from) " " (y) " " (turn) " " (y) "H" (tail) } {}
                        path.arrow d={ "M" (tip) " " (y) "L" (tail) " " (y - 5) "v10z" } {}
                    }
                }
                @if self.onward != Onward::Ends { line.line.minor[self.onward == Onward::ToMinorRows] x1=(x) y1=(y) x2=(x) y2="100%" {} }
                g transform={ "translate(" (x) " " (y) ")" } {
                    @match self.marker {
                        Marker::Point => circle.point r="4.5" {},
                        Marker::Rule => rect.rule x="-4.5" y="-4.5" width="9" height="9" rx="1.5" {},
                        Marker::Translation => path.translation d="M0-8l8 8-8 8-8-8z" {},
                        Marker::Fault => { circle.loss r="9" {} path.sign d="M0-4.5v5m0 4v.1" {} },
                        Marker::Loss => { circle.loss r="9" {} path.sign d="M-3.5-3.5l7 7m0-7l-7 7" {} },
                    }
                }
            }
        }
    }
}
