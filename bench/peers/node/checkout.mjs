// The checkout example's paid order, with the same calls to Stripe and the same states, written plainly on Powertools' idempotency and batch utilities.
import { randomUUID } from 'node:crypto';
import { Agent, request } from 'node:http';
import { BatchProcessor, EventType, processPartialResponse } from '@aws-lambda-powertools/batch';
import { IdempotencyConfig, makeIdempotent } from '@aws-lambda-powertools/idempotency';
import { DynamoDBPersistenceLayer } from '@aws-lambda-powertools/idempotency/dynamodb';
import { DynamoDBClient, PutItemCommand, UpdateItemCommand } from '@aws-sdk/client-dynamodb';

const { SHOP_TABLE: TableName, IDEMPOTENCY_TABLE, STRIPE_URL, STRIPE_SECRET_KEY, MAIL_URL } = process.env;
const dynamodb = new DynamoDBClient({});
const agent = new Agent({ keepAlive: true, noDelay: true });
const processor = new BatchProcessor(EventType.SQS);
const configs = [];

function idempotent(keyPrefix, eventKeyJmesPath, payloadValidationJmesPath, work) {
  const config = new IdempotencyConfig({ eventKeyJmesPath, payloadValidationJmesPath });
  const persistenceStore = new DynamoDBPersistenceLayer({
    tableName: IDEMPOTENCY_TABLE,
    keyAttr: 'pk',
    awsSdkV3Client: dynamodb,
  });
  configs.push(config);
  return makeIdempotent(work, { config, persistenceStore, keyPrefix });
}

const post = (url, key, type, body) =>
  new Promise((resolve, reject) => {
    const headers = {
      'Content-Type': type,
      'Idempotency-Key': key,
      'Stripe-Version': '2026-07-29.dahlia',
      Authorization: `Bearer ${STRIPE_SECRET_KEY}`,
    };
    request(url, { method: 'POST', agent, headers }, (res) => {
      const chunks = [];
      res.on('data', (chunk) => chunks.push(chunk));
      res.on('end', () => resolve(JSON.parse(Buffer.concat(chunks).toString() || 'null')));
    })
      .on('error', reject)
      .end(body);
  });

const stripe = (path, key, form) =>
  post(`${STRIPE_URL}/v1/payment_intents${path}`, key, 'application/x-www-form-urlencoded', `${new URLSearchParams(form)}`);

const updateOrder = (orderId, name, value) =>
  dynamodb.send(
    new UpdateItemCommand({
      TableName,
      Key: { pk: { S: `order#${orderId}` } },
      UpdateExpression: 'SET #name = :value',
      ConditionExpression: '#state = :held',
      ExpressionAttributeNames: { '#name': name, '#state': 'state' },
      ExpressionAttributeValues: { ':value': { S: value }, ':held': { S: 'held' } },
    }),
  );

const changeStock = (sku, units, expressions) =>
  dynamodb.send(
    new UpdateItemCommand({
      TableName,
      Key: { pk: { S: `sku#${sku}` } },
      ExpressionAttributeValues: { ':units': { N: String(units) } },
      ...expressions,
    }),
  );

const checkout = idempotent('checkout', '[actor, key]', '[sku, units, card]', async (cart) => {
  const { key, sku, units, card } = cart;
  const { Attributes: stock } = await changeStock(sku, units, {
    UpdateExpression: 'SET units = units - :units',
    ConditionExpression: 'units >= :units',
    ReturnValues: 'ALL_NEW',
  });
  const [orderId, cents] = [randomUUID(), Number(stock.cents.N) * units];
  const Item = {
    pk: { S: `order#${orderId}` },
    orderId: { S: orderId },
    units: { N: String(units) },
    cents: { N: String(cents) },
    state: { S: 'held' },
  };
  await dynamodb.send(new PutItemCommand({ TableName, Item }));
  const { id } = await stripe('', `${key}-create`, {
    amount: cents,
    currency: 'usd',
    payment_method: card,
    'payment_method_types[]': 'card',
    'metadata[orderId]': orderId,
  });
  await updateOrder(orderId, 'intentId', id);
  const { status } = await stripe(`/${id}/confirm`, `${key}-confirm`, {});
  if (status !== 'succeeded') throw new Error('only a card that works is measured');
  await updateOrder(orderId, 'state', 'paid');
  await post(MAIL_URL, orderId, 'application/json', JSON.stringify({ orderId }));
  return { statusCode: 201, body: JSON.stringify({ orderId, sku, units, cents }) };
});

const restock = idempotent('restock', 'restockId', '[sku, units]', async ({ sku, units }) => {
  await changeStock(sku, units, { UpdateExpression: 'ADD units :units' });
});

export async function handler(event, context) {
  configs.forEach((config) => config.registerLambdaContext(context));
  if (event.Records) {
    const take = (record) => restock(JSON.parse(record.body));
    return processPartialResponse(event, take, processor, { context });
  }
  const actor = event.requestContext.authorizer.jwt.claims.sub;
  return checkout({ actor, key: event.headers['idempotency-key'], ...JSON.parse(event.body) });
}
