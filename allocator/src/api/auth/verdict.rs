//! What a call's credentials, and the API server's reviews of them, amount to. Nothing here does IO.

use berth_objects::names::TOKEN_AUDIENCE;
use http::HeaderValue;
use k8s_openapi::api::authentication::v1::{TokenReviewStatus, UserInfo};
use k8s_openapi::api::authorization::v1::SubjectAccessReviewStatus;
use tonic::Status;

use crate::api::limits::caller::Caller;

/// Tokens are kept in a cache, so their length needs a bound.
const LONGEST_TOKEN: usize = 8192;

/// Who makes a call that may go ahead. The error is the reply to one that may not.
pub type Authorization = Result<Caller, Status>;

/// The token in an `authorization` header.
pub fn bearer_token(header: Option<&HeaderValue>) -> Result<&str, Status> {
    header.and_then(parse_bearer).ok_or_else(|| unauthenticated("The call has no bearer token"))
}

fn parse_bearer(header: &HeaderValue) -> Option<&str> {
    let text = header.to_str().ok()?;
    let (scheme, token) = text.trim().split_once(' ')?;
    let token = token.trim();
    if !scheme.eq_ignore_ascii_case("bearer") || token.len() > LONGEST_TOKEN {
        return None;
    }
    Some(token)
}

/// The user that a TokenReview vouches for.
pub fn of_token_review(status: Option<TokenReviewStatus>) -> Result<UserInfo, Status> {
    let invalid = || unauthenticated("The token is invalid, expired or for another audience");
    let status = status.ok_or_else(invalid)?;
    if status.authenticated != Some(true) {
        return Err(invalid());
    }
    // An authenticator that ignores audiences names none. It has then accepted a token that is
    // meant for the API server, not for the allocator.
    let audiences = status.audiences.unwrap_or_default();
    if !audiences.iter().any(|audience| audience == TOKEN_AUDIENCE) {
        return Err(invalid());
    }
    status.user.ok_or_else(invalid)
}

/// Whether a SubjectAccessReview lets `username` call `method`.
pub fn of_access_review(
    status: Option<SubjectAccessReviewStatus>,
    username: &str,
    method: &str,
) -> Authorization {
    if status.is_some_and(|status| status.allowed) {
        return Ok(Caller::user(username));
    }
    Err(Status::permission_denied(format!(
        "{username} may not call {method}: it needs the verb \"call\" on allocatormethods.berth.internal of that name"
    )))
}

fn unauthenticated(problem: &str) -> Status {
    Status::unauthenticated(format!(
        "{problem}. Send \"authorization: Bearer TOKEN\", with a ServiceAccount token for the audience {TOKEN_AUDIENCE}."
    ))
}

#[cfg(test)]
mod tests {
    use tonic::Code;

    use super::*;

    fn token_in(header: &str) -> Result<String, Code> {
        let header = HeaderValue::from_bytes(header.as_bytes()).unwrap();
        bearer_token(Some(&header)).map(str::to_owned).map_err(|status| status.code())
    }

    fn viewer() -> UserInfo {
        UserInfo { username: Some("viewer".to_owned()), ..UserInfo::default() }
    }

    fn vouching() -> TokenReviewStatus {
        TokenReviewStatus {
            authenticated: Some(true),
            audiences: Some(vec!["other".to_owned(), TOKEN_AUDIENCE.to_owned()]),
            user: Some(viewer()),
            error: None,
        }
    }

    fn assert_unauthenticated(status: Option<TokenReviewStatus>) {
        let refused = of_token_review(status.clone()).err().map(|status| status.code());
        assert_eq!(refused, Some(Code::Unauthenticated), "{status:?}");
    }

    #[test]
    fn a_bearer_token_is_read_whatever_the_case_of_its_scheme_and_the_spaces_around_it() {
        for header in ["Bearer aB.c", "bearer aB.c", "BEARER aB.c", "  Bearer   aB.c  "] {
            assert_eq!(token_in(header), Ok("aB.c".to_owned()), "{header:?}");
        }
    }

    #[test]
    fn a_call_without_a_bearer_token_is_unauthenticated() {
        assert_eq!(bearer_token(None).unwrap_err().code(), Code::Unauthenticated);
        for header in ["", "abc", "Bearer", "Bearer  ", "Bearerabc", "Bearers abc", "Basic abc", "Bearer é"]
        {
            assert_eq!(token_in(header), Err(Code::Unauthenticated), "{header:?}");
        }
    }

    #[test]
    fn a_token_past_the_longest_is_unauthenticated() {
        let longest = "a".repeat(LONGEST_TOKEN);
        assert_eq!(token_in(&format!("Bearer {longest}a")), Err(Code::Unauthenticated));
        assert_eq!(token_in(&format!("Bearer {longest}")), Ok(longest));
    }

    #[test]
    fn a_token_for_the_allocators_audience_names_its_user() {
        assert_eq!(of_token_review(Some(vouching())).unwrap(), viewer());
    }

    #[test]
    fn a_token_for_no_audience_or_another_is_unauthenticated() {
        let near_miss = format!("{TOKEN_AUDIENCE}2");
        for audiences in [None, Some(vec![]), Some(vec!["other".to_owned()]), Some(vec![near_miss])] {
            assert_unauthenticated(Some(TokenReviewStatus { audiences, ..vouching() }));
        }
    }

    #[test]
    fn a_token_review_that_vouches_for_nobody_is_unauthenticated() {
        assert_unauthenticated(None);
        assert_unauthenticated(Some(TokenReviewStatus { authenticated: None, ..vouching() }));
        assert_unauthenticated(Some(TokenReviewStatus { authenticated: Some(false), ..vouching() }));
        assert_unauthenticated(Some(TokenReviewStatus { user: None, ..vouching() }));
    }

    #[test]
    fn an_access_review_that_allows_admits_the_call() {
        let allowed = SubjectAccessReviewStatus { allowed: true, ..SubjectAccessReviewStatus::default() };
        assert!(of_access_review(Some(allowed), "viewer", "GetPool").is_ok());
    }

    #[test]
    fn any_other_access_review_denies_the_call_and_names_the_missing_right() {
        let no_opinion = SubjectAccessReviewStatus::default();
        let denied = SubjectAccessReviewStatus { denied: Some(true), ..no_opinion.clone() };
        let failed =
            SubjectAccessReviewStatus { evaluation_error: Some("no role".to_owned()), ..no_opinion.clone() };
        for status in [None, Some(no_opinion), Some(denied), Some(failed)] {
            let refused = of_access_review(status, "viewer", "FreeAddress").unwrap_err();
            assert_eq!(refused.code(), Code::PermissionDenied);
            assert!(refused.message().starts_with("viewer may not call FreeAddress: "), "{refused}");
        }
    }
}
