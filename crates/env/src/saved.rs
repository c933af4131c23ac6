//! The envelope of a saved environment.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{EnvError, Result};

const VERSION: u8 = 1;

pub fn encode(game: &str, state: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(&(VERSION, game, state)).expect("plain data serialises")
}

pub fn decode<T: DeserializeOwned>(game: &str, saved: &[u8]) -> Result<T> {
    let damaged = |_| EnvError::BadState("it is damaged".into());
    let (version, saved) = postcard::take_from_bytes::<u8>(saved).map_err(damaged)?;
    if version != VERSION {
        return Err(EnvError::BadState(format!("it has version {version}, and this program reads {VERSION}")));
    }
    let (saved_game, state) = postcard::take_from_bytes::<&str>(saved).map_err(damaged)?;
    if saved_game != game {
        return Err(EnvError::BadState(format!("it is from {saved_game:?}, not {game:?}")));
    }
    postcard::from_bytes(state).map_err(damaged)
}
