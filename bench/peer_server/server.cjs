// @supabase/stripe-sync-engine behind a plain HTTP server, with re-fetch and backfill off.
const http = require("node:http");
const Stripe = require("stripe");
const { StripeSync, runMigrations } = require("@supabase/stripe-sync-engine");

const env = process.env;

async function main() {
  // Without a logger, runMigrations suppresses migration errors.
  const logger = { info() {}, error(error) { throw error; } };
  await runMigrations({ databaseUrl: env.DATABASE_URL, schema: "stripe", logger });

  const sync = new StripeSync({
    poolConfig: { connectionString: env.DATABASE_URL, max: Number(env.POOL_SIZE) },
    stripeSecretKey: env.STRIPE_API_KEY,
    stripeWebhookSecret: env.STRIPE_WEBHOOK_SECRET,
    backfillRelatedEntities: false,
    autoExpandLists: false,
    revalidateObjectsViaStripeApi: [],
  });
  // StripeSync has no option for the Stripe API URL.
  sync.stripe = new Stripe(env.STRIPE_API_KEY, {
    protocol: "http",
    host: "127.0.0.1",
    port: Number(env.STRIPE_API_PORT),
  });

  http
    .createServer((request, response) => {
      const chunks = [];
      request.on("data", (chunk) => chunks.push(chunk));
      request.on("end", async () => {
        try {
          await sync.processWebhook(Buffer.concat(chunks), request.headers["stripe-signature"]);
          response.end('{"received":true}');
        } catch (error) {
          response.statusCode = 500;
          response.end(String(error));
        }
      });
    })
    .listen(Number(env.PORT), "127.0.0.1");
}

main();
