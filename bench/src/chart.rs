//! The comparison as bars.

const ROW: usize = 22;
const PANEL_WIDTH: usize = 440;

/// Four panels, each on a linear scale from zero.
pub fn svg(measures: [&str; 4], rows: &[(&str, [f64; 4])]) -> String {
    let panel_height = (rows.len() + 2) * ROW;
    let (width, height) = (2 * PANEL_WIDTH, 2 * panel_height);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' \
         font-family='sans-serif' font-size='12'>\n<rect width='100%' height='100%' fill='white'/>\n"
    );
    for (panel, measure) in measures.iter().enumerate() {
        let (left, top) = (panel % 2 * PANEL_WIDTH + 215, panel / 2 * panel_height + ROW);
        let largest = rows.iter().map(|(_, values)| values[panel]).fold(0.0, f64::max);
        svg += &format!("<text x='{left}' y='{top}' font-weight='bold'>{measure}</text>\n");
        for (row, (name, values)) in rows.iter().enumerate() {
            let (value, y) = (values[panel], top + (row + 1) * ROW);
            let colour = if name.starts_with("idempost") { "#0b62c4" } else { "#a3a9b0" };
            let (length, decimals) = (165.0 * value / largest, if value < 10.0 { 2 } else { 0 });
            svg += &format!(
                "<g transform='translate({left} {y})'><text x='-6' text-anchor='end'>{name}</text>\
                 <rect y='-12' width='{length:.1}' height='16' fill='{colour}'/>\
                 <text x='{:.1}'>{value:.decimals$}</text></g>\n",
                length + 5.0
            );
        }
    }
    svg + "</svg>\n"
}
