//! Opens an input as people save it: gzipped or not, and text in UTF-8 or UTF-16.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use crate::file_kind::FileKind;

const PEEKED: u64 = 1 << 14;
/// People gzip what is gzipped already, such as pprof.
const MOST_LAYERS: usize = 2;

pub struct Opened {
    pub kind: FileKind,
    /// Unpacked, and as UTF-8 if it is text. A snapshot is left packed for its reader.
    pub input: Box<dyn BufRead>,
    /// The file's own bytes are not its contents.
    pub was_packed: bool,
}

/// `-` is standard input.
pub fn open(path: &Path) -> io::Result<Opened> {
    let file: Box<dyn Read> = if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let ((mut kind, mut input), mut layers) = (peek(file, FileKind::of_bytes)?, 0);
    while kind == Some(FileKind::Gzip) && layers < MOST_LAYERS {
        (kind, input) = peek(Unpacked(MultiGzDecoder::new(input), false), FileKind::of_bytes)?;
        layers += 1;
    }
    let (kind, input) = match kind {
        Some(FileKind::Recording) => (FileKind::Recording, Box::new(UpToCut(input)) as Box<dyn Read>),
        Some(kind) => (kind, input),
        None => {
            let mut text = DecodeReaderBytesBuilder::new();
            peek(text.encoding(Some(encoding_rs::UTF_8)).bom_override(true).build(input), FileKind::of_text)?
        }
    };
    Ok(Opened { kind, input: Box::new(BufReader::with_capacity(1 << 16, input)), was_packed: layers > 0 })
}

/// What `tell` says of the first bytes, and the whole input again.
fn peek<T>(mut input: impl Read + 'static, tell: impl Fn(&[u8]) -> T) -> io::Result<(T, Box<dyn Read>)> {
    let mut start = Vec::with_capacity(PEEKED as usize);
    match input.by_ref().take(PEEKED).read_to_end(&mut start) {
        // The reader of the format meets the cut again.
        Err(error) if error.kind() != ErrorKind::UnexpectedEof || start.is_empty() => Err(error),
        _ => Ok((tell(&start), Box::new(Cursor::new(start).chain(input)))),
    }
}

/// Words a decoder's errors, and remembers a cut, which the decoder tells only once.
struct Unpacked<R>(MultiGzDecoder<R>, bool);

impl<R: Read> Read for Unpacked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let outcome = if self.1 { Err(ErrorKind::UnexpectedEof.into()) } else { self.0.read(buffer) };
        outcome.map_err(|error| match error.kind() {
            kind @ (ErrorKind::UnexpectedEof | ErrorKind::InvalidInput) => {
                self.1 = kind == ErrorKind::UnexpectedEof;
                io::Error::new(kind, FileKind::BrokenGzip.refusal().to_string())
            }
            _ => error,
        })
    }
}

/// A recording is read as far as it goes, and tells by itself whether that is all.
struct UpToCut<R>(R);

impl<R: Read> Read for UpToCut<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).or_else(|error| if error.kind() == ErrorKind::UnexpectedEof { Ok(0) } else { Err(error) })
    }
}
