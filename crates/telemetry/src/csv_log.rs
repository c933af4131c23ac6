//! The CSV files of a run directory: appended to while training, rolled back on resume, read at any time.

use std::fs;
use std::marker::PhantomData;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use csv::{ByteRecord, ErrorKind, ReaderBuilder, Trim, WriterBuilder};

use crate::Row;
use crate::files::AppendFile;

/// The writer of `R`'s file in a run directory.
#[derive(Debug)]
pub struct CsvLog<R: Row> {
    file: AppendFile,
    rows: u64,
    row: PhantomData<fn(R)>,
}

impl<R: Row> CsvLog<R> {
    /// Creates the file, or rolls it back to its first `keep_rows` rows.
    pub fn open(run_dir: &Path, keep_rows: u64) -> Result<Self> {
        let path = run_dir.join(R::FILE);
        let kept: Vec<R> = if path.exists() { read_first(&path, keep_rows)? } else { Vec::new() };
        let rows = kept.len() as u64;
        if rows < keep_rows {
            tracing::warn!("{} has only {rows} of the {keep_rows} rows that the checkpoint counted", path.display());
        }
        let contents = [header::<R>()?, encode(&kept, false)?].concat();
        Ok(Self { file: AppendFile::create(path, &contents)?, rows, row: PhantomData })
    }

    /// Adds a row, which readers see at once.
    pub fn append(&mut self, row: &R) -> Result<()> {
        self.file.append(&encode(std::slice::from_ref(row), false)?)?;
        self.rows += 1;
        Ok(())
    }

    /// The number of rows in the file, for a checkpoint to record.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// Makes the rows so far outlast a power cut.
    pub fn sync(&mut self) -> Result<()> {
        self.file.sync()
    }
}

/// Every whole row of `R`'s file, also while a run is writing it. A missing file is an error.
pub fn read_rows<R: Row>(run_dir: &Path) -> Result<Vec<R>> {
    read_first(&run_dir.join(R::FILE), u64::MAX)
}

fn encode<R: Row>(rows: &[R], with_header: bool) -> Result<Vec<u8>> {
    let mut writer = WriterBuilder::new().has_headers(with_header).from_writer(Vec::new());
    rows.iter().try_for_each(|row| writer.serialize(row))?;
    Ok(writer.into_inner()?)
}

/// The csv crate derives a header only from a row.
fn header<R: Row>() -> Result<Vec<u8>> {
    let text = encode(&[R::default()], true)?;
    Ok(text.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default().to_vec())
}

/// Rows past `limit` are never parsed: a power cut can leave anything after the last sync.
fn read_first<R: Row>(path: &Path, limit: u64) -> Result<Vec<R>> {
    let text = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    parse(&text, limit).with_context(|| format!("cannot read {}", path.display()))
}

fn parse<R: Row>(text: &[u8], limit: u64) -> Result<Vec<R>> {
    let mut reader = ReaderBuilder::new().has_headers(false).flexible(true).trim(Trim::All).from_reader(text);
    let is_line_end = |byte: &u8| matches!(byte, b'\n' | b'\r');
    let (mut rows, mut record, mut columns) = (Vec::new(), ByteRecord::new(), None);
    while (rows.len() as u64) < limit && reader.read_byte_record(&mut record)? {
        if record.iter().all(<[u8]>::is_empty) {
            continue;
        }
        let Some(columns) = &columns else {
            check_columns::<R>(&record)?;
            columns = Some(record.clone());
            continue;
        };
        let read = &text[..reader.position().byte() as usize];
        match decode(&record, columns) {
            Ok(row) => rows.push(row),
            Err(_) if !read.last().is_some_and(is_line_end) => break,
            Err(error) => {
                // The csv crate's own line count is off by one after CRLF.
                let line = 1 + read.trim_ascii_end().iter().filter(|&&byte| byte == b'\n').count();
                return Err(error.context(format!("line {line}")));
            }
        }
    }
    Ok(rows)
}

fn check_columns<R: Row>(found: &ByteRecord) -> Result<()> {
    let header = String::from_utf8(header::<R>()?)?;
    let header = header.trim_end();
    match header.split(',').find(|column| !found.iter().any(|name| name == column.as_bytes())) {
        Some(column) => bail!("the header has no column `{column}`; expected UTF-8 text that starts with {header}"),
        None => Ok(()),
    }
}

fn decode<R: Row>(record: &ByteRecord, columns: &ByteRecord) -> Result<R> {
    if record.len() != columns.len() {
        bail!("{} values for {} columns", record.len(), columns.len());
    }
    record.deserialize(Some(columns)).map_err(|error| match error.kind() {
        ErrorKind::Deserialize { err, .. } => match err.field().and_then(|field| columns.get(field as usize)) {
            Some(column) => anyhow!("column `{}`: {}", String::from_utf8_lossy(column), err.kind()),
            None => anyhow!("{}", err.kind()),
        },
        _ => error.into(),
    })
}
