//! Who may call.

use blake3::Hash;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use tonic::Status;

use super::Peer;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Caller,
    Admin,
}

/// Tokens are kept as hashes, which compare in constant time and hide a token's length.
pub struct Credentials {
    callers: Vec<Hash>,
    admins: Vec<Hash>,
    needs_certificate: bool,
}

impl Credentials {
    pub fn new(callers: &[String], admins: &[String], needs_certificate: bool) -> Self {
        let hashes =
            |tokens: &[String]| tokens.iter().map(|token| blake3::hash(token.as_bytes())).collect();
        Self { callers: hashes(callers), admins: hashes(admins), needs_certificate }
    }

    /// On a store that `is_shared`, an admin always needs a token: a reset reaches every node.
    pub(super) fn check(
        &self,
        role: Role,
        headers: &HeaderMap,
        peer: &Peer,
        is_shared: bool,
    ) -> Result<(), Status> {
        if self.needs_certificate && !peer.has_certificate {
            return Err(Status::unauthenticated("this node needs a client certificate"));
        }
        let needs_admin = role == Role::Admin && (is_shared || !self.admins.is_empty());
        if self.callers.is_empty() && !needs_admin {
            return Ok(());
        }
        let token = headers.get(AUTHORIZATION).and_then(|value| {
            let (scheme, token) = value.as_bytes().split_at_checked("Bearer ".len())?;
            scheme.eq_ignore_ascii_case(b"Bearer ").then(|| blake3::hash(token.trim_ascii()))
        });
        let is_in = |hashes: &[Hash]| {
            hashes.iter().fold(false, |found, hash| found | (Some(*hash) == token))
        };
        match (is_in(&self.admins), is_in(&self.callers) || self.callers.is_empty()) {
            (true, _) => Ok(()),
            (_, true) if !needs_admin => Ok(()),
            (_, true) if self.admins.is_empty() => Err(Status::permission_denied(
                "Admin is off; start the node with --admin-token-file",
            )),
            (_, true) => {
                Err(Status::permission_denied("Admin needs a token from --admin-token-file"))
            }
            _ if token.is_none() => {
                Err(Status::unauthenticated("send the header \"authorization: Bearer TOKEN\""))
            }
            _ => Err(Status::unauthenticated("the token is not one that this node knows")),
        }
    }
}
