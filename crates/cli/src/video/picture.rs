//! One video frame: the game, with a bar for each action's Q-value beside it.

use dqn_env::Image;
use font8x8::legacy::BASIC_LEGACY;

type Colour = [u8; 3];

const BACKGROUND: Colour = [20, 22, 28];
const TEXT: Colour = [200, 204, 212];
const BAR: Colour = [64, 84, 124];
const CHOSEN: Colour = [250, 190, 60];
const GLYPH: usize = 8;
const MARGIN: usize = 10;
const NAME_CHARS: usize = 14;
const VALUE_CHARS: usize = 7;
const BAR_WIDTH: usize = 64;
const PANEL_WIDTH: usize = (NAME_CHARS + VALUE_CHARS) * GLYPH + BAR_WIDTH + 2 * MARGIN;
const MIN_HEIGHT: usize = 210;
const MAX_ROW_HEIGHT: usize = 20;
/// The Atari's pixels are twice as wide as they are tall.
const ATARI_WIDTH: usize = 160;

pub struct Panel<'a> {
    pub action_names: &'a [String],
    pub q_values: &'a [f32],
    pub action: usize,
    pub score: f64,
}

struct Canvas(Image);

impl Canvas {
    fn fill(&mut self, x: usize, y: usize, width: usize, height: usize, colour: Colour) {
        let Image { width: stride, rgb, .. } = &mut self.0;
        for row in rgb.as_chunks_mut().0.chunks_mut(*stride).skip(y).take(height) {
            row.iter_mut().skip(x).take(width).for_each(|pixel| *pixel = colour);
        }
    }

    fn write(&mut self, x: usize, y: usize, text: &str, colour: Colour) {
        for (place, glyph) in text.bytes().filter_map(|byte| BASIC_LEGACY.get(usize::from(byte))).enumerate() {
            for (row, column) in (0..GLYPH * GLYPH).map(|at| (at / GLYPH, at % GLYPH)) {
                if glyph[row] >> column & 1 == 1 {
                    self.fill(x + place * GLYPH + column, y + row, 1, 1, colour);
                }
            }
        }
    }
}

pub fn draw(screen: &Image, panel: &Panel) -> Image {
    let stretch = if screen.width == ATARI_WIDTH { 2 } else { 1 };
    // H.264 needs even sides.
    let left = (screen.width * stretch).next_multiple_of(2);
    let (width, height) = (left + PANEL_WIDTH, screen.height.max(MIN_HEIGHT).next_multiple_of(2));
    let mut canvas = Canvas(Image { width, height, rgb: BACKGROUND.repeat(width * height) });
    for (from, to) in
        screen.rgb.as_chunks::<3>().0.chunks(screen.width).zip(canvas.0.rgb.as_chunks_mut().0.chunks_mut(width))
    {
        to.chunks_mut(stretch).zip(from).for_each(|(to, &from)| to.fill(from));
    }

    let x = left + MARGIN;
    canvas.write(x, MARGIN, &format!("score {}", panel.score), TEXT);
    canvas.write(x + (NAME_CHARS + VALUE_CHARS) * GLYPH + BAR_WIDTH - GLYPH, MARGIN, "Q", TEXT);
    let top = 2 * MARGIN + GLYPH;
    let row_height = ((height - top) / panel.q_values.len()).min(MAX_ROW_HEIGHT);
    // Values differ by far less than their size, so the bars show how far each is above the lowest.
    let (low, high) = panel.q_values.iter().fold((f32::MAX, f32::MIN), |(low, high), &q| (low.min(q), high.max(q)));
    let span = (high - low).max(0.1 * high.abs()).max(1e-6);
    for (action, (name, &q)) in panel.action_names.iter().zip(panel.q_values).enumerate() {
        let (y, chosen) = (top + action * row_height, action == panel.action);
        let (text, bar) = if chosen { (CHOSEN, CHOSEN) } else { (TEXT, BAR) };
        canvas.write(x, y, name, text);
        canvas.fill(
            x + NAME_CHARS * GLYPH,
            y,
            2 + ((q - low) / span * (BAR_WIDTH - 2) as f32) as usize,
            GLYPH - 1,
            bar,
        );
        canvas.write(x + NAME_CHARS * GLYPH + BAR_WIDTH, y, &format!("{q:VALUE_CHARS$.2}"), text);
    }
    canvas.0
}
