//! Records a game in real time. A file that is there already is replaced only by a finished video.

mod gif;
mod picture;

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use dqn_env::{Environment, Image};

use self::{gif::Gif, picture::Panel};

const FRAMES_PER_SECOND: f64 = 60.0;

enum Encoder {
    Gif(Gif<BufWriter<File>>),
    Ffmpeg(Child),
}

pub struct Video {
    path: PathBuf,
    partial: PathBuf,
    is_gif: bool,
    step_seconds: f64,
    /// Made when the first picture says how large they are.
    encoder: Option<Encoder>,
}

impl Video {
    pub fn new(path: &Path, frames_per_step: u64) -> Result<Self> {
        let is_gif = match path.extension().map(|extension| extension.to_ascii_lowercase()) {
            Some(extension) if extension == "gif" => true,
            Some(extension) if extension == "mp4" => false,
            _ => bail!("--video {} must end in .gif or .mp4", path.display()),
        };
        let partial = path.with_added_extension("partial");
        File::create(&partial).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self {
            path: path.to_owned(),
            partial,
            is_gif,
            step_seconds: frames_per_step as f64 / FRAMES_PER_SECOND,
            encoder: None,
        })
    }

    pub fn add(&mut self, env: &dyn Environment, q_values: &[f32], action: usize, score: f64) -> Result<()> {
        let image = picture::draw(&env.render(), &Panel { action_names: &env.action_names(), q_values, action, score });
        let encoder = match &mut self.encoder {
            Some(encoder) => encoder,
            None => self.encoder.insert(self.start(&image)?),
        };
        match encoder {
            Encoder::Gif(gif) => gif.add(image, self.step_seconds),
            Encoder::Ffmpeg(ffmpeg) => ffmpeg
                .stdin
                .as_ref()
                .context("ffmpeg has no input")?
                .write_all(&image.rgb)
                .context("ffmpeg has stopped"),
        }
    }

    fn start(&self, first: &Image) -> Result<Encoder> {
        if self.is_gif {
            return Ok(Encoder::Gif(Gif::new(BufWriter::new(File::create(&self.partial)?), first)?));
        }
        let (size, rate) = (format!("{}x{}", first.width, first.height), (1.0 / self.step_seconds).to_string());
        let ffmpeg = Command::new("ffmpeg")
            .args(["-v", "error", "-y", "-f", "rawvideo", "-pix_fmt", "rgb24", "-s", &size, "-r", &rate, "-i", "-"])
            // Doubled, since colour is stored at half the resolution.
            .args(["-vf", "scale=2*iw:2*ih:flags=neighbor", "-pix_fmt", "yuv420p", "-f", "mp4"])
            // Absolute, so that ffmpeg takes it for neither an option nor a URL.
            .arg(std::path::absolute(&self.partial)?)
            .stdin(Stdio::piped())
            .spawn();
        Ok(Encoder::Ffmpeg(ffmpeg.context("an MP4 needs ffmpeg, which would not start; a .gif needs nothing")?))
    }

    pub fn finish(mut self) -> Result<()> {
        match self.encoder.take().context("there was nothing to record")? {
            Encoder::Gif(gif) => gif.finish()?.flush()?,
            Encoder::Ffmpeg(mut ffmpeg) => ensure!(ffmpeg.wait()?.success(), "ffmpeg failed"),
        }
        fs::rename(&self.partial, &self.path).with_context(|| format!("cannot write {}", self.path.display()))
    }
}

impl Drop for Video {
    fn drop(&mut self) {
        if let Some(Encoder::Ffmpeg(ffmpeg)) = &mut self.encoder {
            _ = ffmpeg.wait();
        }
        _ = fs::remove_file(&self.partial);
    }
}
