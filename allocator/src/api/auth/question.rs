//! Asks the API server who is calling (TokenReview) and whether they may (SubjectAccessReview).

use berth_objects::names::TOKEN_AUDIENCE;
use berth_runtime::kubernetes;
use http::HeaderValue;
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, TokenReviewStatus, UserInfo};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec, SubjectAccessReviewStatus,
};
use kube::api::PostParams;
use kube::{Api, Client};
use tonic::Status;

use super::access::Access;
use super::verdict::{self, Authorization};
use crate::api::limits::caller::Caller;

/// What the API server is asked about a call.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Question {
    pub token: String,
    /// The method whose right the token's user must have. `None` when any valid token will do.
    pub method: Option<String>,
}

impl Question {
    /// `None` for a call that is admitted without asking. The error refuses one without asking.
    pub fn about(access: Access, header: Option<&HeaderValue>) -> Result<Option<Self>, Status> {
        let method = match access {
            Access::Open => return Ok(None),
            Access::Refused => {
                return Err(Status::permission_denied("No rule gives access to this service and method."));
            }
            Access::AnyToken => None,
            Access::Right(method) => Some(method),
        };
        let token = verdict::bearer_token(header)?.to_owned();
        Ok(Some(Self { token, method }))
    }
}

/// The outer error means that the API server could not be asked.
pub async fn review(client: Client, Question { token, method }: Question) -> kube::Result<Authorization> {
    let token_status = review_token(client.clone(), token).await?;
    let user = match verdict::of_token_review(token_status) {
        Ok(user) => user,
        Err(unauthenticated) => return Ok(Err(unauthenticated)),
    };
    let username = user.username.clone().unwrap_or_default();
    let Some(method) = method else { return Ok(Ok(Caller::user(&username))) };
    let access_status = review_access(client, user, &method).await?;
    Ok(verdict::of_access_review(access_status, &username, &method))
}

async fn review_token(client: Client, token: String) -> kube::Result<Option<TokenReviewStatus>> {
    let spec = TokenReviewSpec { token: Some(token), audiences: Some(vec![TOKEN_AUDIENCE.to_owned()]) };
    let review = TokenReview { spec, ..TokenReview::default() };
    let reviewed = kubernetes::call(Api::all(client).create(&PostParams::default(), &review)).await?;
    Ok(reviewed.status)
}

async fn review_access(
    client: Client,
    user: UserInfo,
    method: &str,
) -> kube::Result<Option<SubjectAccessReviewStatus>> {
    let spec = SubjectAccessReviewSpec {
        user: user.username,
        uid: user.uid,
        groups: user.groups,
        extra: user.extra,
        resource_attributes: Some(ResourceAttributes {
            group: Some("berth.internal".to_owned()),
            resource: Some("allocatormethods".to_owned()),
            verb: Some("call".to_owned()),
            name: Some(method.to_owned()),
            ..ResourceAttributes::default()
        }),
        non_resource_attributes: None,
    };
    let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
    let reviewed = kubernetes::call(Api::all(client).create(&PostParams::default(), &review)).await?;
    Ok(reviewed.status)
}

#[cfg(test)]
mod tests {
    use tonic::Code;

    use super::*;

    fn ask(access: Access, header: Option<&'static str>) -> Result<Option<Question>, Code> {
        let header = header.map(HeaderValue::from_static);
        Question::about(access, header.as_ref()).map_err(|status| status.code())
    }

    fn right_to_free() -> Access {
        Access::Right("FreeAddress".to_owned())
    }

    #[test]
    fn an_open_call_is_admitted_without_a_review() {
        for header in [None, Some("nonsense"), Some("Bearer abc")] {
            assert!(matches!(ask(Access::Open, header), Ok(None)), "{header:?}");
        }
    }

    #[test]
    fn a_refused_call_is_denied_with_or_without_a_token() {
        for header in [None, Some("Bearer abc")] {
            assert_eq!(ask(Access::Refused, header).err(), Some(Code::PermissionDenied), "{header:?}");
        }
    }

    #[test]
    fn reflection_and_methods_need_a_token() {
        for access in [Access::AnyToken, right_to_free()] {
            assert_eq!(ask(access, None).err(), Some(Code::Unauthenticated));
        }
    }

    #[test]
    fn only_a_call_of_a_method_has_its_right_reviewed() {
        let reflection = ask(Access::AnyToken, Some("Bearer abc")).unwrap().unwrap();
        assert_eq!(reflection.token, "abc");
        assert_eq!(reflection.method, None);
        let call = ask(right_to_free(), Some("Bearer abc")).unwrap().unwrap();
        assert_eq!(call.token, "abc");
        assert_eq!(call.method.as_deref(), Some("FreeAddress"));
    }
}
