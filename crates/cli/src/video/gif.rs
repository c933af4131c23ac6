//! An animated GIF in exact colours, each frame holding only what has changed.

use std::io::Write;

use anyhow::{Context, Result};
use dqn_env::Image;

/// Palette index of a pixel that stays as it was.
const UNCHANGED: u8 = 0;

pub struct Gif<W: Write> {
    encoder: gif::Encoder<W>,
    previous: Vec<u8>,
    /// Hundredths of a second that the frames so far should have lasted, and have not.
    owed: f64,
}

impl<W: Write> Gif<W> {
    pub fn new(out: W, first: &Image) -> Result<Self> {
        let mut encoder = gif::Encoder::new(out, first.width as u16, first.height as u16, &[])?;
        encoder.set_repeat(gif::Repeat::Infinite)?;
        Ok(Self { encoder, previous: Vec::new(), owed: 0.0 })
    }

    pub fn add(&mut self, image: Image, seconds: f64) -> Result<()> {
        let (mut palette, before) = (vec![[0; 3]], self.previous.as_chunks::<3>().0);
        let mut index_of = |(at, colour): (usize, &[u8; 3])| {
            if before.get(at) == Some(colour) {
                return Ok(UNCHANGED);
            }
            let known = palette[1..].iter().position(|other| other == colour).map(|index| index + 1);
            let index = known.unwrap_or_else(|| {
                palette.push(*colour);
                palette.len() - 1
            });
            u8::try_from(index).context("a screen has more colours than a GIF can hold")
        };
        let pixels: Vec<u8> = image.rgb.as_chunks().0.iter().enumerate().map(&mut index_of).collect::<Result<_>>()?;
        let mut frame = gif::Frame::from_palette_pixels(
            image.width as u16,
            image.height as u16,
            pixels,
            palette.concat(),
            Some(UNCHANGED),
        );
        // Browsers slow anything shorter than two hundredths down to ten.
        self.owed += 100.0 * seconds;
        frame.delay = (self.owed as u16).max(2);
        self.owed = self.owed.fract();
        self.previous = image.rgb;
        Ok(self.encoder.write_frame(&frame)?)
    }

    pub fn finish(self) -> Result<W> {
        Ok(self.encoder.into_inner()?)
    }
}
