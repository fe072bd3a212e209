//! Why a file gives no profile.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("its JSON is cut short or damaged: {0}")]
    Json(serde_json::Error),
    #[error("it is {0}")]
    Foreign(&'static str),
    #[error("it has schema {0}, from a newer stallscope; upgrade to read it")]
    Newer(u32),
    #[error("it is {0} that is cut short or damaged ({1}); write it again")]
    Damaged(&'static str, String),
    #[error("it has over {0}, which is the limit; profile a shorter time")]
    TooLarge(&'static str),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        if error.is_io() { Self::Io(error.into()) } else { Self::Json(error) }
    }
}
