// The same handler, with its connection opened during init, as LLRT's own warm-up does on AWS.
export { handler } from './handler.mjs';

await (await fetch(process.env.AWS_ENDPOINT_URL_DYNAMODB)).text();
