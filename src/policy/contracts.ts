import { LABEL_KEYS, type MessageContent, type Part } from '../a2a/call.ts';
import type { Config } from '../config/config.ts';
import type { Problems } from '../config/problems.ts';
import type { ContractConfig } from '../config/schema/skills.ts';
import { formatPath, type JsonObject, type Path } from '../core/json.ts';
import { messageOf, quote } from '../core/refusal.ts';
import { proseAdmittedBy } from './free-text.ts';
import { type Matcher, matcherCompiler } from './matchers.ts';

/** A part's text or data, and what it must match. The cost of this test grows with the size of the value. */
export interface PartTest {
  readonly matcher: Matcher;
  readonly value: unknown;
}

/** A check that yields each costly test, and is resumed with its result. Whoever runs it decides where tests run. */
export type Checking<T> = Generator<PartTest, T, string | undefined>;

/** Returns why a message violates the contract, in words for the caller, or `undefined` if it does not. */
export type ContractCheck = (content: MessageContent) => Checking<string | undefined>;

export interface Contract {
  readonly check: ContractCheck;
  readonly followUp: ContractCheck | undefined;
}

type Shape = Omit<ContractConfig, 'followUp'>;

/** The contracts of every agent, by agent and then by skill. */
export async function compileContracts(
  config: Config,
  problems: Problems,
): Promise<Map<string, Map<string, Contract>>> {
  const compile = matcherCompiler();

  const compileShape = async (shape: Shape, path: Path): Promise<ContractCheck> => {
    const attempt = async (key: string, expected: string, source: Matcher['source']): Promise<Matcher | undefined> => {
      try {
        return await compile(source);
      } catch (error) {
        problems.add(config.at(...path, key), `${formatPath([...path, key])}: ${messageOf(error)}; ${expected}`);
        return undefined;
      }
    };
    const { text, data } = shape;
    if (text === undefined && !data && !shape.files) {
      problems.add(config.at(...path), `${formatPath(path)}: no message can fit; expected text, data or files`);
    }
    if (data && acceptsExtraData(data)) {
      const advice = 'give it `type: object` and `additionalProperties: false`';
      problems.warn(config.at(...path, 'data'), `this schema lets a caller add whatever it likes; ${advice}`);
    }
    const re2 = 'expected an RE2 pattern, which has no lookaround or backreferences';
    const textMatcher = text === undefined ? undefined : await attempt('text', re2, text);
    const prose = textMatcher?.pattern && !shape.freeText && proseAdmittedBy(textMatcher.pattern, shape.maxLength);
    if (prose) {
      const risk = `this pattern admits free text such as "${prose}", so a caller could ask for any skill`;
      const advice = 'narrow it, or write `freeText: true` beside it to accept that';
      problems.add(config.at(...path, 'text'), `${formatPath([...path, 'text'])}: ${risk}; ${advice}`);
    }
    return contractCheck(
      shape,
      textMatcher,
      data && (await attempt('data', 'expected a JSON Schema (2020-12 or draft-07)', data)),
    );
  };

  const byAgent = new Map<string, Map<string, Contract>>();
  for (const [agent, { skills }] of Object.entries(config.agents)) {
    const contracts = new Map<string, Contract>();
    for (const [skill, { followUp, ...shape }] of Object.entries(skills.contracts)) {
      const path = ['agents', agent, 'skills', 'contracts', skill];
      contracts.set(skill, {
        check: await compileShape(shape, path),
        followUp: followUp && (await compileShape(followUp, [...path, 'followUp'])),
      });
    }
    byAgent.set(agent, contracts);
  }
  return byAgent;
}

/** Whether a schema lists `properties` but still accepts other properties, or data that is not an object. */
function acceptsExtraData(schema: JsonObject): boolean {
  const closed = (schema.additionalProperties ?? schema.unevaluatedProperties ?? true) !== true;
  return schema.properties !== undefined && (schema.type === undefined || !closed);
}

function contractCheck(shape: Shape, pattern: Matcher | undefined, schema: Matcher | undefined): ContractCheck {
  const keys = new Set([...LABEL_KEYS, ...shape.metadata]);
  const fields = new Set(shape.fields);

  const checkFields = (extras: readonly string[]): string | undefined => {
    const unlisted = extras.find((field) => !fields.has(field));
    return unlisted === undefined ? undefined : `the field ${quote(unlisted)} is not allowed`;
  };

  function* checkPart(part: Part): Checking<string | undefined> {
    switch (part.kind) {
      case 'text':
        if (!pattern) return 'text parts are not allowed';
        if (part.text.length > shape.maxLength) return `its text is longer than ${shape.maxLength} characters`;
        return yield { matcher: pattern, value: part.text };
      case 'data':
        return schema ? yield { matcher: schema, value: part.data } : 'data parts are not allowed';
      case 'file':
        return shape.files ? undefined : 'file parts are not allowed';
      case 'unknown':
        return 'a part is not plainly text, data or a file';
    }
  }

  return function* ({ parts, metadata, unknownFields }) {
    if (parts.length === 0) return 'it has no parts';
    if (parts.length > shape.maxParts) return `it has ${parts.length} parts, and may have ${shape.maxParts}`;
    for (const entries of metadata) {
      const unlisted = Object.keys(entries).find((key) => !keys.has(key));
      if (unlisted !== undefined) return `the metadata key ${quote(unlisted)} is not allowed`;
    }
    let violation = checkFields(unknownFields);
    for (const part of parts) violation ??= checkFields(part.extras) ?? (yield* checkPart(part));
    return violation;
  };
}
