//! Draws a device's memory over time, stacked by line. No name from the program goes into the drawing.

use std::cmp::Reverse;
use std::error::Error;
use std::ptr;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::words::{duration, holder_text};
use crate::report::wording::{escape, size};
use crate::usage::{Device, Row};

/// Paul Tol's muted colours, which readers who are colour-blind can tell apart.
const COLOURS: [u32; 8] =
    [0xcc6677, 0x88ccee, 0xddcc77, 0x44aa99, 0xaa4499, 0x999933, 0x6699cc, 0xee8866];
const OTHERS: u32 = 0xb0b7bf;
const IDLE: u32 = 0xe6e9ed;

/// The rows that have a colour of their own.
pub struct Colours<'a>(Vec<&'a Row>);

impl<'a> Colours<'a> {
    pub fn new(device: &'a Device) -> Self {
        let mut rows: Vec<_> = device.rows.iter().filter(|row| !row.is_idle()).collect();
        rows.sort_by_key(|row| {
            let most = row.history.iter().copied().fold(row.at_peak.bytes, u64::max);
            Reverse((row.growth.as_ref().map(|(growth, _)| growth.bytes), most))
        });
        rows.truncate(COLOURS.len());
        Self(rows)
    }

    pub fn colour(&self, row: &Row) -> u32 {
        match self.0.iter().position(|&it| ptr::eq(it, row)) {
            Some(index) => COLOURS[index],
            None if row.is_idle() => IDLE,
            None => OTHERS,
        }
    }
}

/// The drawing and its legend.
pub fn figure(device: &Device, colours: &Colours<'_>) -> String {
    // From the bottom up. What falls least comes first, so that growth shows as a smooth wedge.
    let mut rows = Vec::from_iter(&device.rows);
    rows.sort_by_key(|row| {
        let falls = row.history.windows(2).map(|pair| pair[0].saturating_sub(pair[1]));
        (
            row.is_idle(),
            colours.colour(row) == OTHERS,
            falls.fold(0, u64::saturating_add),
            row.growth.is_some(),
        )
    });
    let mut bands = Vec::new();
    let mut legend = Vec::new();
    let mut tops = vec![0u64; device.samples.len()];
    for group in rows.chunk_by(|a, b| [a, b].iter().all(|row| colours.colour(row) == OTHERS)) {
        for row in group {
            tops.iter_mut()
                .zip(&row.history)
                .for_each(|(top, &bytes)| *top = top.saturating_add(bytes));
        }
        let colour = colours.colour(group[0]);
        let name =
            if group.len() == 1 { holder_text(&group[0].holder) } else { "other lines".into() };
        legend.push(format!("<span style=\"background:#{colour:06x}\">{}</span>", escape(&name)));
        bands.push((colour, tops.clone()));
    }
    let mut drawing = String::new();
    if let Err(error) = draw(&mut drawing, device, &bands) {
        drawing = escape(&format!("It cannot be drawn: {error}"));
    }
    format!("<figure>{drawing}</figure>\n<p class=\"legend\">{}</p>\n", legend.concat())
}

fn draw(
    drawing: &mut String,
    device: &Device,
    bands: &[(u32, Vec<u64>)],
) -> Result<(), Box<dyn Error>> {
    let peak = device.in_use(|row| row.at_peak);
    let highest = bands.iter().flat_map(|(_, tops)| tops).copied().fold(peak, u64::max).max(1);
    // Labels are round numbers only in a unit that is a power of 1024.
    let unit = (1u64 << (highest.ilog2() / 10 * 10)) as f64;
    let start = device.samples.first().map_or(0.0, |&(time, _)| time);
    let end = device.end.max(start + 1e-3);
    // Each value holds until the next sample.
    let steps = |values: &[u64]| {
        let times = || device.samples.iter().map(|&(time, _)| time);
        let spans = times().zip(times().skip(1).chain([end])).zip(values);
        let corners = spans
            .flat_map(|((from, to), &bytes)| [from, to].map(|time| (time, bytes as f64 / unit)));
        corners.collect::<Vec<_>>()
    };

    let area = SVGBackend::with_string(drawing, (1180, 300)).into_drawing_area();
    let mut chart = ChartBuilder::on(&area)
        .margin(10)
        .margin_right(30)
        .x_label_area_size(28)
        .y_label_area_size(76)
        .build_cartesian_2d(start..end, 0.0..highest as f64 / unit * 1.15)?;
    chart
        .configure_mesh()
        .disable_x_mesh()
        .max_light_lines(0)
        .y_labels(6)
        .label_style(("sans-serif", 16))
        .x_label_formatter(&|&time| {
            if end < 120.0 { format!("{} s", (time * 1e4).round() / 1e4) } else { duration(time) }
        })
        .y_label_formatter(&|&value| size((value * unit) as u64))
        .draw()?;
    for (colour, tops) in bands.iter().rev() {
        let [_, red, green, blue] = colour.to_be_bytes();
        chart.draw_series(AreaSeries::new(steps(tops), 0.0, RGBColor(red, green, blue)))?;
    }
    let most = device.samples.iter().map(|&(time, most)| (time, most as f64 / unit));
    chart.draw_series(LineSeries::new(most, BLACK.mix(0.5)))?;
    let is_late = device.peak_time > (start + end) / 2.0;
    let side = Pos { h_pos: if is_late { HPos::Right } else { HPos::Left }, v_pos: VPos::Bottom };
    let label = Text::new(
        format!("peak: {}", size(peak)),
        (0, -8),
        TextStyle::from(("sans-serif", 17)).pos(side),
    );
    let mark = EmptyElement::at((device.peak_time, peak as f64 / unit))
        + Circle::new((0, 0), 4, BLACK.filled())
        + label;
    chart.draw_series([mark])?;
    Ok(area.present()?)
}
