//! `sign`: a signature for the confined git's commit or tag.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::Session;
use crate::api::{Sign, SignReply};
use crate::error::{Code, Error, Result};
use crate::git::signing::Signer;
use crate::sandbox::User;
use crate::settings::GitAccess;

pub fn sign(session: &Session<'_>, op: &Sign) -> Result<SignReply> {
    let settings = session.run().state().settings.clone();
    let may_sign = settings.git == GitAccess::Commit && session.peer().uid == User::current().uid;
    let signer = may_sign.then(|| Signer::of(&settings)).flatten().ok_or_else(|| {
        Error::new(Code::Denied, "the guard signs only where git may commit, and has a key set", "Tell the person.")
    })?;
    let malformed = |_| Error::new(Code::InvalidArgument, "object is not in base 64", "Encode it so.");
    Ok(SignReply { signature: signer.sign(&BASE64_STANDARD.decode(&op.object).map_err(malformed)?, &op.key)? })
}
