import type { Action } from '../a2a/operations.ts';
import { type Reason, Refusal } from '../core/refusal.ts';
import { type Denied, type Subject, unmatchedField } from './decide.ts';
import type { PolicyContext, UnmetRequirements } from './grants.ts';
import type { Rule } from './rules.ts';

const VERBS: Readonly<Record<Action, string>> = {
  send: 'send to',
  read: 'read tasks of',
  cancel: 'cancel tasks of',
  push: 'use push notifications of',
  card: 'read the extended card of',
};

export interface DeniedRequest {
  readonly action: Action;
  readonly reason: Reason;
  /** The skill that was asked for, if one was. */
  readonly skill?: string | undefined;
  /** Appended to the caller's message. */
  readonly hint?: string;
  /** A fix to suggest before that of widening a rule. */
  readonly fix?: string;
}

/** Builds the refusal for a denied call, with a message for the caller, and a detail and fix for the operator. */
export function refusalFor(context: PolicyContext, grant: Denied | UnmetRequirements, request: DeniedRequest): Refusal {
  const { subject, agent } = context;
  if ('refusal' in grant) {
    const { reason, message, options } = grant.refusal;
    const why = request.skill === grant.skill ? '' : ', and this call needs every skill';
    return new Refusal(reason, `${message}; the skill ${grant.skill} asks for this${why}`, options);
  }

  const { action, skill, hint } = request;
  const { rule, shadowed } = grant;
  const target = skill === undefined ? agent : `${skill} on ${agent}`;
  const refused = `${subject.caller.id} may not ${VERBS[action]} ${target}`;
  const shadowNote = shadowed.length > 0 ? `; the shadow rule ${shadowed.join(', ')} would allow it` : '';
  const refuse = (reason: Reason, cause: string, detail: string, fix: string, scopes?: string): Refusal =>
    new Refusal(reason, `${refused}${cause}${hint ? `; ${hint}` : ''}`, {
      by: rule?.name,
      detail: detail + shadowNote,
      fix: request.fix ? `${request.fix}, or ${fix}` : fix,
      // RFC 6750, section 3.1. The schema keeps quotes and backslashes out of scopes.
      headers: scopes ? { 'www-authenticate': `Bearer error="insufficient_scope", scope="${scopes}"` } : undefined,
    });

  if (!rule) {
    const fields = `allow: [${action}], callers: [${subject.caller.id}], agents: [${agent}]`;
    const fix = `add a rule with ${fields}${skill === undefined ? '' : `, skills: [${skill}]`}`;
    return refuse(request.reason, '', `no rule allows ${action} on ${target}`, fix);
  }
  if (rule.effect === 'deny') {
    const detail = `the rule ${rule.name} denies ${action}${rule.skills ? ` on ${rule.skills.join(', ')}` : ''}`;
    const because = rule.when ? `: ${describeCondition(rule, subject)}` : '';
    return refuse(
      request.reason,
      ` (denied by the rule ${rule.name})`,
      detail + because,
      `narrow or remove ${rule.name}`,
    );
  }
  const unmatched = `the rule ${rule.name} would allow it, but`;
  switch (unmatchedField(rule, subject, context.tasks ?? 'own')) {
    case 'require': {
      const missing = missingScopes(rule, subject);
      const fix = `give ${subject.caller.id} the scope ${missing}, in its \`scopes\` or at its issuer`;
      const detail = `${unmatched} requires the scope ${missing}`;
      return refuse('missing_scope', ` without the scope ${missing}`, detail, fix, rule.scopes.join(' '));
    }
    case 'tasks': {
      const fix = `set \`tasks: ${context.tasks}\` on ${rule.name}`;
      return refuse(request.reason, " in another caller's task", `${unmatched} has \`tasks: ${rule.tasks}\``, fix);
    }
    default: {
      const detail = `${unmatched} ${describeCondition(rule, subject)}`;
      const cause = ` (the condition of the rule ${rule.name} is not met)`;
      return refuse(request.reason, cause, detail, `change the \`when\` of ${rule.name}`);
    }
  }
}

export function missingScopes(rule: Rule, subject: Subject): string {
  return rule.scopes.filter((scope) => !subject.scopes.has(scope)).join(' ');
}

export function describeCondition({ when }: Rule, subject: Subject): string {
  const result = when?.test(subject);
  return `\`${when?.source.trim()}\` ${typeof result === 'string' ? `failed (${result})` : `is ${result}`}`;
}
