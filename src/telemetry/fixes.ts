import type { Reason } from '../core/refusal.ts';

const CALLER_MISTAKE = 'the caller must correct the request; the message says what is wrong with it';
const CHECK_AGENT = "run `a2a-gateway doctor`, and read the agent's own log";

/** The advice that the `why` command gives for a refusal that has no `fix` of its own. */
export const DEFAULT_FIXES: Readonly<Record<Reason, string>> = {
  no_credential: "send a credential that the agent's published card lists; `a2a-gateway caller add` makes one",
  bad_credential: 'compare it with `a2a-gateway caller list`, or replace it with `a2a-gateway caller rotate`',
  insufficient_credential: "send every credential of one alternative on the agent's published card",
  missing_scope: "add the scope to the caller's `scopes`, or have its issuer grant it",
  not_allowed: 'add a rule that allows it; `a2a-gateway explain <caller> <agent>` shows why none does',
  skill_not_allowed: '`a2a-gateway explain <caller> <agent> <skill>` shows the deciding rule',
  contract_not_met: "change the message, or widen the skill's contract under `skills.contracts`",
  webhook_not_allowed: "add the URL to the org's `webhooks`",
  file_url_not_allowed: "add the host to the agent's `fileHosts`",
  quota_exceeded: 'wait, or raise the limit in its policy file',
  task_budget_spent: "start a new task, or raise the agent's `taskTokens`",
  too_many_in_flight: 'make fewer calls at once, or raise `limits.inFlight`',
  throttled: 'stop the bad credentials coming from this address; behind a balancer, set `trustedProxies`',
  too_large: 'send less, or raise the bound under `limits`',
  headers_too_large: 'send fewer or shorter headers, or raise `limits.headerBytes` and `limits.headerCount`',
  caller_too_slow: "check the caller's connection, or raise `timeouts.body` and `timeouts.stalledReader`",
  loop: "stop the agents from calling each other in a circle, or raise the agent's `maxDepth`",
  agent_unreachable: 'check that the agent runs at its `upstream`; `a2a-gateway doctor` shows each instance',
  agent_bad_reply: CHECK_AGENT,
  agent_rejected_gateway: "set the agent's `upstreamAuth` to a credential that it accepts",
  agent_unavailable: CHECK_AGENT,
  agent_timeout: 'find what slows the agent, or raise `timeouts.send`, `timeouts.reply` or `timeouts.streamSilence`',
  store_unavailable: 'check Redis, or the disk that holds `data`; `a2a-gateway doctor` shows the error',
  issuer_unavailable: 'check that the gateway can reach the issuer',
  audit_unavailable: 'free space on the disk, or restart whatever reads the audit log',
  overloaded: 'add a replica, or raise the limit that the message names',
  shutting_down: 'call again once the gateway, or another replica, is ready',
  task_not_found: "check the id; to reach others' tasks, or older ones, a rule needs `tasks: org` or `tasks: any`",
  parse_error: CALLER_MISTAKE,
  invalid_request: CALLER_MISTAKE,
  unsupported_media: CALLER_MISTAKE,
  unknown_method: "if it is an extension, declare it under the agent's `methods`",
  unknown_route: "use a URL from the published card, or declare the path under the agent's `routes`",
  invalid_params: CALLER_MISTAKE,
  internal: "this is a bug in the gateway; report it with the gateway's log",
};
