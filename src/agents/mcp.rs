//! The `safe_workflow` tool over the Model Context Protocol, on standard input and output.
//!
//! Each call has its own connection to the guard. So calls do not wait for each other, cancelling one ends only its
//! check, and the server outlives a restart of the guard.

use std::path::PathBuf;
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Value, json};

use super::guarded;
use crate::control::protocol::{self, Event};
use crate::error::{Code, Context, Error, Failure, Result};
use crate::text;

/// Clients give up on a silent call, often after a minute, and a check or a person can take longer.
const HEARTBEAT: Duration = Duration::from_secs(2);
const INSTRUCTIONS: &str = "Before you change any file, start a contract with the safe_workflow tool. When the work is \
                            done, verify and close it before you report success.";

/// Serves until the client closes standard input.
pub fn serve(directory: PathBuf) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().cannot(|| "start the server")?;
    let served = runtime.block_on(async {
        match (McpServer { directory }).serve(rmcp::transport::stdio()).await {
            Ok(session) => session.waiting().await.map(drop).map_err(failed),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(cause) => Err(failed(cause)),
        }
    });
    // A call may still wait for the guard, which cancels it when this process ends.
    runtime.shutdown_background();
    served
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::new(
        Code::InvalidArgument,
        format!("the MCP session failed: {cause}"),
        "Let an MCP client start this command.",
    )
}

struct McpServer {
    directory: PathBuf,
}

impl ServerHandler for McpServer {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tool = protocol::tool();
        let schema = tool.parameters.as_object().cloned().unwrap_or_default();
        Ok(ListToolsResult::with_all_items(vec![Tool::new(tool.name, tool.description, schema)]))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if request.name != protocol::tool().name {
            return Err(ErrorData::invalid_params("the only tool is safe_workflow", None));
        }
        let result = match self.call(request.arguments.unwrap_or_default().into(), &context).await {
            Ok(result) => CallToolResult::structured(result),
            Err(error) => {
                let refusal = json!(Failure { error: error.for_agent() });
                CallToolResult::error(vec![ContentBlock::text(refusal.to_string())])
            }
        };
        Ok(result.into())
    }
}

impl McpServer {
    async fn call(&self, arguments: Value, context: &RequestContext<RoleServer>) -> Result<Value> {
        let directory = self.directory.clone();
        let mut client = tokio::task::spawn_blocking(move || guarded::connect(&directory)).await.map_err(failed)??;
        let canceller = client.canceller();
        let (tell, news) = std::sync::mpsc::channel();
        let mut call = tokio::task::spawn_blocking(move || {
            client.call(arguments, &mut |event| drop(describe(event).map(|activity| tell.send(activity))))
        });

        let (mut beats, mut activity) = (0u32, None);
        loop {
            match context.ct.run_until_cancelled(tokio::time::timeout(HEARTBEAT, &mut call)).await {
                Some(Ok(result)) => return result.map_err(failed)?,
                Some(Err(_still_running)) => beats += 1,
                None => {
                    canceller.cancel();
                    return Err(Error::new(Code::Cancelled, "the call was cancelled", "Call again if it is needed."));
                }
            }
            activity = news.try_iter().last().or(activity);
            if let Some(token) = context.meta.get_progress_token() {
                let mut progress = ProgressNotificationParam::new(token, beats.into());
                progress.message = activity.clone();
                // If the client has gone, the session ends by itself.
                context.peer.notify_progress(progress).await.ok();
            }
        }
    }
}

/// Progress is shown to the person, not to the model.
fn describe(event: Event) -> Option<String> {
    match event {
        Event::Waiting { question } => {
            Some(format!("Waiting for `safe-workflow approve {}`: {}", question.id, question.summary))
        }
        Event::Running { command } => Some(format!("Running {}", text::line(&command))),
        _ => None,
    }
}
