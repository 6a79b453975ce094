import type { Config } from '../config/config.ts';
import type { Store, StoreContext } from './store.ts';

/** Opens Redis if the config names one, and otherwise the embedded store. */
export async function openStore(config: Config, context: StoreContext): Promise<Store> {
  if (config.redis) {
    const { RedisStore } = await import('./redis/redis-store.ts');
    return RedisStore.open(config, config.redis, context);
  }
  const { EmbeddedStore } = await import('./embedded/embedded-store.ts');
  return EmbeddedStore.open(config.resolve(config.data), context);
}
