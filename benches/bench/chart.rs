//! The bar chart of docs/performance.md.

use std::path::Path;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::table::rounded;

const LEFT: i32 = 340;
const LONGEST: f64 = 420.0;

pub fn draw(path: &Path, bars: &[(&str, f64)]) -> anyhow::Result<()> {
    let page = SVGBackend::new(path, (860, 56 + 30 * bars.len() as u32)).into_drawing_area();
    let font = |size, side| {
        ("sans-serif", size).into_font().color(&BLACK).pos(Pos::new(side, VPos::Center))
    };
    page.fill(&WHITE)?;
    page.draw(&Text::new(
        "Decisions a second, with the limiter on one core",
        (16, 22),
        font(20, HPos::Left),
    ))?;
    let mut bars = bars.to_vec();
    bars.sort_by(|a, b| b.1.total_cmp(&a.1));
    for (y, (name, rate)) in (62..).step_by(30).zip(&bars) {
        let colour = if name.starts_with("Weir") {
            RGBColor(0x09, 0x69, 0xda)
        } else {
            RGBColor(0xaf, 0xb8, 0xc1)
        };
        let end = LEFT + (rate / bars[0].1 * LONGEST) as i32;
        page.draw(&Text::new(*name, (LEFT - 10, y), font(17, HPos::Right)))?;
        page.draw(&Rectangle::new([(LEFT, y - 10), (end, y + 10)], colour.filled()))?;
        page.draw(&Text::new(rounded(*rate).to_string(), (end + 8, y), font(17, HPos::Left)))?;
    }
    Ok(page.present()?)
}
